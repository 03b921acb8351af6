"""Wrapping, folding and exporting models."""
