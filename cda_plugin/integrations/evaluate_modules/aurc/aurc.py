"""The area under the risk-coverage curve, for `evaluate.load`."""

# As a module, because evaluate.load takes the first Metric class that it sees here.
from cda_plugin.integrations import evaluate_base


class Aurc(evaluate_base.Metric):
    function = "aurc"
