import pytest
import torch
from support.data import calibrated_logits, entangled_logits

import cda_plugin as cda

pytestmark = pytest.mark.filterwarnings("ignore::cda_plugin.CalibrationWarning")


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_row_is_calibrated_by_a_fit_that_never_saw_it(multi_label):
    logits, labels, _ = entangled_logits(500, 5, multi_label=multi_label)
    changed = logits.clone()
    changed[0] = 30 * torch.randn(5)
    first, second = (cda.cross_fit(each, labels, multi_label=multi_label) for each in (logits, changed))
    unmoved = (first == second).all(1)
    assert unmoved.sum() == 99  # the rest of its fold


def test_its_scores_are_those_of_new_rows_where_a_fit_flatters_itself():
    (logits, labels), (test_logits, test_labels) = (calibrated_logits(n, 200, 2, seed=n) for n in (6000, 8000))
    balanced = torch.cat([(labels == each).nonzero()[:12, 0] for each in range(200)])
    logits, labels = logits[balanced], labels[balanced]
    calibration = cda.fit_calibration(logits, labels, method="vector")

    def harm(calibrated, truth, labels):
        return cda.metrics.nll(logits=calibrated, labels=labels) - cda.metrics.nll(logits=truth, labels=labels)

    assert harm(calibration(logits), logits, labels) < 0
    honest = harm(cda.cross_fit(logits, labels, method="vector"), logits, labels)
    assert 0.7 < honest / harm(calibration(test_logits), test_logits, test_labels) < 2.5  # it fits on fewer rows


def test_singleton_absent_and_unlabelled_rows_all_get_finite_logits():
    logits, labels = calibrated_logits(60, 50)
    labels[:7] = -100
    calibrated = cda.cross_fit(logits, labels, torch.logspace(3, 0, 50), target_prior="uniform")
    assert calibrated.isfinite().all()
    assert cda.metrics.nll(logits=calibrated, labels=labels) < 1.2 * cda.metrics.nll(logits=logits, labels=labels)


def test_one_row_is_refused():
    with pytest.raises(cda.InputError, match="one labelled row"):
        cda.cross_fit([[2.0, 0.0]], [0])
