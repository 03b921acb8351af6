"""What each command does, as a plain function over a typed config.

from cda_plugin.workflows import CalibrateConfig, calibrate

report = calibrate(CalibrateConfig(model="me/model", dataset="me/data", output="out"))
"""

from .calibration import calibrate
from .config import CalibrateConfig, EvaluateConfig, TrainConfig
from .evaluation import evaluate
from .recipe import demo_config, load_recipe
from .training import distill, train

__all__ = [
    "CalibrateConfig",
    "EvaluateConfig",
    "TrainConfig",
    "calibrate",
    "demo_config",
    "distill",
    "evaluate",
    "load_recipe",
    "train",
]
