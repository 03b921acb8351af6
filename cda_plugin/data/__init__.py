"""Data sets, labels and the files that users bring."""
