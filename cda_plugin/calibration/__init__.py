"""Post-hoc calibration of logits."""

from .cross_fitting import cross_fit
from .fit import fit_calibration
from .map import Calibration
from .shift import estimate_prior

__all__ = ["Calibration", "cross_fit", "estimate_prior", "fit_calibration"]
