"""Glue for the transformers Trainer and for `evaluate`."""
