"""Post-hoc calibration of logits."""

from .fit import fit_calibration
from .map import Calibration
from .shift import estimate_prior

__all__ = ["Calibration", "estimate_prior", "fit_calibration"]
