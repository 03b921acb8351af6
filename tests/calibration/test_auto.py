"""Each of the default method's terms, on a model that needs it."""

import pytest
import torch
import torch.nn.functional as F
from support.data import calibrated_logits

import cda_plugin as cda

pytestmark = pytest.mark.filterwarnings("ignore::cda_plugin.CalibrationWarning")
CLASSES = 60
COUNTS = torch.logspace(3, 1, CLASSES)


@pytest.mark.parametrize("method", ["auto", "bcts", "logit-adjust"])
@pytest.mark.parametrize("seen", [range(30), range(30, 60), range(0, 60, 2)], ids=["common", "rare", "every other"])
@pytest.mark.parametrize("rows", [300, 3000])
def test_a_block_of_classes_without_rows_is_still_predicted(method, seen, rows):
    (logits, labels), (test_logits, test_labels) = (calibrated_logits(n, CLASSES, 2.5, seed=n) for n in (rows, 6000))
    kept, absent = torch.isin(labels, torch.tensor(seen)), ~torch.isin(test_labels, torch.tensor(seen))
    ours, plain = (
        cda.fit_calibration(2 * logits[kept] + COUNTS.log(), labels[kept], COUNTS, name)(2 * test_logits + COUNTS.log())
        for name in (method, "ts")
    )
    assert (ours.argmax(1) == test_labels)[absent].float().mean() > 0.25
    assert method != "auto" or F.cross_entropy(ours, test_labels) < F.cross_entropy(plain, test_labels)


def test_classes_that_are_absent_by_luck_stay_rare():
    logits, labels = calibrated_logits(150, CLASSES, prior=COUNTS)
    calibration = cda.fit_calibration(logits + COUNTS.log(), labels, COUNTS)
    assert (calibration.label_counts == 0).sum() > 10
    assert calibration.prior.tolist() == pytest.approx((COUNTS / COUNTS.sum()).tolist(), rel=0.3)
