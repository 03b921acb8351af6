"""The smooth expected calibration error, for `evaluate.load`."""

# As a module, because evaluate.load takes the first Metric class that it sees here.
from cda_plugin.integrations import evaluate_base


class SmoothEce(evaluate_base.Metric):
    function = "smooth_ece"
