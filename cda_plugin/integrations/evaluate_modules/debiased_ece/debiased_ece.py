"""The debiased calibration error, for `evaluate.load`."""

# As a module, because evaluate.load takes the first Metric class that it sees here.
from cda_plugin.integrations import evaluate_base


class DebiasedEce(evaluate_base.Metric):
    function = "debiased_ece"
