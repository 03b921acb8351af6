"""The area under the ROC curve, for `evaluate.load`."""

# As a module, because evaluate.load takes the first Metric class that it sees here.
from cda_plugin.integrations import evaluate_base


class Auroc(evaluate_base.Metric):
    function = "auroc"
