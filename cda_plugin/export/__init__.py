"""Folding, the exported folder, its card, and the Hub."""
