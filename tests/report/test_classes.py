import pytest
import torch
from support.data import calibrated_logits

from cda_plugin.metrics.sums import Options
from cda_plugin.report.answers import Answers
from cda_plugin.report.classes import class_columns
from cda_plugin.task import Predictions, Task


@pytest.mark.parametrize("classes", [2, 3])
def test_on_a_weighed_tail_only_a_miscalibrated_class_is_singled_out(classes):
    def reports_that_single_out(sharpness):
        found = 0
        for seed in range(100):
            logits, labels = calibrated_logits(2000, classes, 1.2, torch.logspace(0, -1.5, classes), seed)
            rows = Predictions(logits, labels, Task.of(classes))
            found += bool(class_columns(Answers(rows, sharpness * logits, Options(), "uniform"))["beyond_luck"].any())
        return found

    assert reports_that_single_out(1) <= 5
    assert reports_that_single_out(2) >= 90
