import pytest
import torch
from scipy.stats import binom
from support.data import calibrated_logits, hard_tail_logits

import cda_plugin as cda
from cda_plugin.decisions.acceptance import _binomial_tail


@pytest.mark.parametrize("rate", [0.001, 0.05, 0.4])
def test_the_tail_is_the_binomials(rate):
    rows = torch.tensor([1.0, 45, 300, 5000, 1e6]).double().repeat(4)
    errors = (rows * rate * torch.tensor([0, 0.5, 0.9, 0.995]).repeat_interleave(5)).floor()
    assert _binomial_tail(errors, rows, rate).tolist() == pytest.approx(binom.cdf(errors, rows, rate), abs=1e-8)


@pytest.mark.filterwarnings("ignore::cda_plugin.CalibrationWarning")
@pytest.mark.parametrize(
    ("rows", "sharpness", "least"), [(300, 1, 0.4), (3000, 1, 0.85), (3000, 3, 0.7), (3000, 0.5, 0.7)]
)
def test_precision_falls_short_no_more_often_than_allowed_and_little_is_wasted(rows, sharpness, least):
    logits = calibrated_logits(100_000, 10, 2.5, seed=999)[0]
    top, order = (sharpness * logits).softmax(1).amax(1).sort(descending=True)
    true_precision = logits.softmax(1).amax(1)[order].cumsum(0) / torch.arange(1, 100_001)
    accepted = []
    for seed in range(200):
        fitted, labels = calibrated_logits(rows, 10, 2.5, seed=seed)
        accepted.append(int((top >= cda.fit_acceptance(logits=sharpness * fitted, labels=labels).thresholds[0]).sum()))
    assert sum(bool(count and true_precision[count - 1] < 0.95) for count in accepted) <= 28
    assert sum(accepted) / 200 > least * (true_precision >= 0.95).sum()


def test_45_right_answers_are_enough_and_44_are_not():
    probs, labels = torch.tensor([[0.999, 0.001]] * 45), torch.zeros(45)
    assert cda.fit_acceptance(probs=probs, labels=labels)(probs=probs).all()
    with pytest.warns(cda.CalibrationWarning, match="about 45 rows"):
        rule = cda.fit_acceptance(probs=probs[1:], labels=labels[1:])
    assert rule(probs=[[1.0, 0.0]]).tolist() == [False]
    assert rule.settings["rows_needed"] == 45


def test_a_model_that_is_never_precise_enough_accepts_nothing():
    probs = [[0.99, 0.01]] * 1000
    with pytest.warns(cda.CalibrationWarning, match="no threshold comes near"):
        assert not cda.fit_acceptance(probs=probs, labels=[0, 0, 0, 1] * 250)(probs=probs).any()


def test_one_confident_error_does_not_end_the_search():
    logits, labels = calibrated_logits(3000, 10, 2.5)
    surest = logits.softmax(1).amax(1).topk(3).indices
    labels[surest] = logits[surest].argmin(1)
    assert cda.fit_acceptance(logits=logits, labels=labels)(logits=logits).float().mean() > 0.4


@pytest.mark.filterwarnings("ignore::cda_plugin.CalibrationWarning")
@pytest.mark.parametrize(("classes", "ratio", "rows"), [(2, 50, 5000), (10, 3, 1000), (10, 30, 10_000)])
def test_the_promise_is_for_the_target_prior(classes, ratio, rows):
    logits, labels = hard_tail_logits(100_000, classes, seed=999)
    top, order = logits.softmax(1).amax(1).sort(descending=True)
    true_precision = (logits.argmax(1) == labels)[order].cumsum(0) / torch.arange(1, 100_001)

    def accepted(seed, prior):
        fitted, labels = hard_tail_logits(rows, classes, ratio, seed)
        return int((top >= cda.fit_acceptance(logits=fitted, labels=labels, target_prior=prior).thresholds[0]).sum())

    plain, weighed = (torch.tensor([accepted(seed, prior) for seed in range(100)]) for prior in (None, "uniform"))
    assert (true_precision[plain - 1] < 0.95).sum() > 50
    assert (true_precision[weighed[weighed > 0] - 1] < 0.95).sum() <= 15
    assert weighed.double().mean() > 0.75 * (true_precision >= 0.95).sum()


def test_a_scarce_class_is_named_as_the_cause_and_more_of_its_rows_are_the_cure():
    def fitted(scarce):
        labels = torch.tensor([0] * 500 + [1] * scarce)
        return cda.fit_acceptance(logits=9.0 * torch.eye(2)[labels], labels=labels, target_prior="uniform")

    with pytest.warns(cda.CalibrationWarning, match="more rows of the classes that are scarce"):
        assert not fitted(22)(logits=[[9.0, 0.0]]).any()
    assert fitted(23)(logits=[[9.0, 0.0]]).all()  # with as much weight again in the other class, that is over 45


def test_the_rows_own_mix_as_a_target_prior_changes_nothing():
    logits, labels = hard_tail_logits(2000, 10, 10)
    shares = labels.bincount().float() / 2000
    plain, named = (cda.fit_acceptance(logits=logits, labels=labels, target_prior=each) for each in (None, shares))
    assert torch.equal(plain.thresholds, named.thresholds)
    assert plain.settings == named.settings
