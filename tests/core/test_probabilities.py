"""Probabilities are not taken for logits, nor logits for probabilities."""

import warnings

import pytest
import torch
from support.data import calibrated_logits, entangled_logits
from torch import nn

import cda_plugin as cda


@pytest.fixture(params=["softmax", "tags", "one output", "rare tags"])
def case(request):
    multi_label = request.param != "softmax"
    logits, labels, _ = entangled_logits(400, multi_label=multi_label)
    if request.param == "one output":
        logits, labels = logits[:, :1], labels[:, :1]
    if request.param == "rare tags":
        logits = logits - logits.max() - 1
    return logits, labels, multi_label, nn.Sigmoid() if multi_label else nn.Softmax(1)


def test_fits_calibrations_and_rules_refuse_probabilities(case):
    logits, labels, multi_label, squash = case
    fit_rule, probs = cda.fit_tag_thresholds if multi_label else cda.fit_shortlist, squash(logits)
    calibration = cda.fit_calibration(logits, labels, method="ts", multi_label=multi_label)
    rule = fit_rule(logits=logits, labels=labels)
    for misuse in (
        lambda: cda.fit_calibration(probs, labels, multi_label=multi_label),
        lambda: cda.CDATemperatureWrapper(squash).fit([(logits, labels)]),
        lambda: calibration.probabilities(probs.numpy()),
        lambda: fit_rule(logits=probs, labels=labels),
        lambda: rule(logits=probs),
    ):
        with pytest.raises(cda.InputError, match="these are probabilities"):
            misuse()


def test_a_metric_warns_and_scores_what_it_was_told(case):
    logits, labels, _, squash = case
    with pytest.warns(cda.CalibrationWarning, match="Pass them as probs="):
        found = cda.metrics.brier(logits=squash(logits), labels=labels)
    assert found == pytest.approx(cda.metrics.brier(probs=squash(squash(logits)), labels=labels), rel=1e-5)


def test_one_row_that_sums_to_one_is_logits():
    assert cda.Calibration([2.0, 2.0])([[0.75, 0.25]]).tolist() == [[0.125, -0.125]]


@pytest.mark.parametrize(("low", "high"), [(0.001, 0.999), (0.01, 0.04)])
def test_a_weak_models_logits_may_all_lie_between_0_and_1(low, high):
    logits = torch.linspace(low, high, 1000)[:, None]
    labels = logits.sigmoid().bernoulli()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert cda.metrics.ece(logits=logits, labels=labels) < 0.06
    assert cda.fit_tag_thresholds(logits=logits, labels=labels)(logits=logits)[-1]


@pytest.mark.filterwarnings("ignore::cda_plugin.CalibrationWarning")
def test_a_useless_model_aimed_from_one_in_ten_to_even_odds_is_not_stopped():
    """Both its calibrated logits are about 0.51."""
    logits, labels = torch.randn(3000, 2), (torch.arange(3000) % 10 == 0).long()
    calibrated = cda.fit_calibration(logits, labels, None, "bcts", "uniform")(logits)
    assert calibrated.min() > 0 and (calibrated.sum(1) - 1).abs().max() < 0.03
    listed = cda.fit_shortlist(logits=calibrated, labels=labels, target_prior="uniform")(logits=calibrated)
    assert listed.gather(1, labels[:, None]).float().mean() > 0.85


def test_rounded_probabilities_are_refused_too():
    logits, labels = calibrated_logits(400, 4, 3)
    with pytest.raises(cda.InputError, match="these are probabilities"):
        cda.fit_calibration(logits.softmax(1).round(decimals=2), labels)


def test_a_weak_models_rounded_probabilities_are_refused_as_raw_logits():
    probs, labels = (0.2 * torch.randn(400, 4)).softmax(1).round(decimals=2), torch.randint(4, [400])
    calibration = cda.Calibration([1.0] * 4, prior=[0.25] * 4)
    for misuse in (
        lambda: cda.fit_calibration(probs, labels),
        lambda: cda.estimate_prior(calibration, probs),
        lambda: calibration(probs.numpy()),
    ):
        with pytest.raises(cda.InputError, match="these are probabilities"):
            misuse()
