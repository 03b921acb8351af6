"""Which class is which, and which weights made which logits."""

from .classes import LabelMap, Task
from .labels import Labels, match
from .predictions import HeldOut, Predictions

__all__ = ["HeldOut", "LabelMap", "Labels", "Predictions", "Task", "match"]
