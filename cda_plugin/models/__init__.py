"""The `Classifier`, one adapter per library, and `predict`."""
