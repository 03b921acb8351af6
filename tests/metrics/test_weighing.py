"""A target prior weighs rows as copying them would."""

import pytest
import torch
from support.data import calibrated_logits

from cda_plugin import InputError, metrics

TAIL = torch.logspace(0, -1.3, 5)


@pytest.mark.parametrize("one_output", [False, True])
def test_every_metric_is_that_of_copied_rows(one_output):
    classes = 2 if one_output else 5
    logits, labels = calibrated_logits(3000, classes, 1.0, TAIL[:classes])
    logits, copies = 2 * (logits.diff() if one_output else logits).double(), torch.tensor([1, 4, 2, 7, 3])[:classes]
    prior, rows = labels.bincount() * copies, torch.arange(3000).repeat_interleave(copies[labels])
    weighed = {"logits": logits, "labels": labels, "target_prior": prior}
    copied, counts = {"logits": logits[rows], "labels": labels[rows]}, [500, 200, 50, 9, 3][: logits.shape[1]]
    actual, expected = (metrics.summary(**each, class_counts=counts) for each in (weighed, copied))
    # Copies are not new rows, so less luck is taken out; and ranges of equal count end between them.
    for name in ("debiased_ece", "tace"):
        assert actual.pop(name) == pytest.approx(expected.pop(name), rel=0.03)
    assert actual == pytest.approx(expected, abs=2e-6)
    for function in (metrics.precision, metrics.average_precision, metrics.auroc):
        assert function(**weighed) == pytest.approx(function(**copied))
    for function, field in ((metrics.reliability, "accuracy"), (metrics.precision_recall_curve, "precision")):
        torch.testing.assert_close(*(getattr(function(**each), field) for each in (weighed, copied)), equal_nan=True)


def test_a_model_for_equal_classes_looks_calibrated_on_a_tail_only_when_weighed():
    reached = {None: 0, "uniform": 0}
    for seed in range(30):
        logits, labels = calibrated_logits(2000, 5, 1.0, TAIL, seed)
        for prior in reached:
            found = metrics.intervals(logits=logits, labels=labels, target_prior=prior, resamples=20)
            reached[prior] += found["sce"].low == 0
    assert reached[None] == 0
    assert reached["uniform"] >= 26


def test_several_labels_cannot_be_weighed_to_equal_classes():
    with pytest.raises(InputError, match="Pass each label's positive rate"):
        metrics.ece(probs=[[0.9, 0.8]], labels=[[1, 1]], target_prior="uniform")


@pytest.mark.parametrize("one_output", [False, True])
def test_a_bias_between_classes_is_not_taken_for_luck(one_output):
    classes = 2 if one_output else 5
    logits, labels = calibrated_logits(20_000, classes, 1.0, TAIL[:classes])
    logits = logits + 2 * TAIL[:classes].log()
    rows = {"logits": logits.diff() if one_output else logits, "labels": labels, "target_prior": "uniform"}
    found, floor = metrics.intervals(**rows, resamples=20), metrics.if_calibrated(**rows)
    for name in ("ece", "sce", "tace"):
        assert floor[name] < found[name].value / 5
        assert found[name].low > 0.7 * found[name].value


def test_one_sure_answer_of_an_absent_class_hardly_moves_the_floor():
    logits, labels = calibrated_logits(3000, 5, 1.0, TAIL * torch.tensor([1, 1, 1, 1, 0]))
    logits[:, 4] = -20
    usual = metrics.if_calibrated(logits=logits, labels=labels, target_prior="uniform")
    logits[0, 4] = 200
    assert metrics.if_calibrated(logits=logits, labels=labels, target_prior="uniform") == pytest.approx(usual, rel=0.1)
