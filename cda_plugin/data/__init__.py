"""Data sets, splits, images and batches."""
