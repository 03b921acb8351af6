from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize, minimize_scalar
from sklearn.linear_model import LogisticRegression
from support.data import calibrated_logits, long_tailed_logits

import cda_plugin as cda
from cda_plugin.calibration.likelihood import Likelihood


def nll(logits, labels):
    return F.cross_entropy(logits, labels).item()


def temperature(logits, labels, **options):
    return cda.fit_calibration(logits, labels, method="ts", **options).temperature[0].item()


def test_the_fit_does_not_stop_early():
    assert temperature([[2, 0]] * 4, [0, 0, 0, 1]) == pytest.approx(1.820478, abs=1e-5)


def test_a_single_column_is_a_sigmoid():
    calibration = cda.fit_calibration([[2.0]] * 4, [1, 1, 1, 0], method="ts")
    assert calibration.temperature.item() == pytest.approx(1.820478, abs=1e-5)
    assert calibration.probabilities([[2.0]]).item() == pytest.approx(0.75)


@pytest.mark.parametrize(("labels", "reason"), [([1, 1], "no better than chance"), ([0, 0], "classified correctly")])
def test_no_finite_optimum_warns_and_stays_bounded(labels, reason):
    with pytest.warns(cda.CalibrationWarning, match=reason):
        assert 0.1 < temperature([[1, 0], [1, 0]], labels) < 101


@given(st.integers(0, 1000), st.sampled_from([1e-3, 0.2, 1, 30, 1e4]), st.integers(2, 30))
def test_temperature_matches_a_line_search(seed, scale, classes):
    logits, labels = calibrated_logits(300, classes, 1.5, seed=seed)
    best = minimize_scalar(lambda t: nll(logits.double() / t, labels), bounds=(0.1, 10), options={"xatol": 1e-9})
    assert temperature(logits * scale, labels) == pytest.approx(best.x * scale, rel=1e-5)


def test_the_warm_start_on_large_input_ends_at_the_same_optimum():
    logits, labels = calibrated_logits(6000, 400, 3)
    best = minimize_scalar(lambda t: nll(logits.double() / t, labels), bracket=(0.9, 1.1))
    assert temperature(3 * logits, labels) == pytest.approx(3 * best.x, rel=1e-5)


def test_cda_ts_is_the_papers_equation():
    logits, labels, counts = long_tailed_logits()
    literal = cda.fit_calibration(logits, labels, counts, "cda-ts", center=False)
    torch.testing.assert_close(literal(logits), logits / (temperature(logits, labels) + 0.1 * counts / counts.max()))


@pytest.mark.parametrize(
    ("options", "size", "mapped"),
    [
        ({"method": "bcts"}, 9, lambda x, f, w: x * w[0] + w[1:]),
        ({"method": "vector"}, 16, lambda x, f, w: x * w[:8] + w[8:]),
        ({"method": "cda-ts", "gamma": "fit"}, 2, lambda x, f, w: x / (w[0].exp() * (1 - f) + w[1].exp() * f)),
    ],
)
def test_free_fits_reach_the_optimum_that_scipy_finds(options, size, mapped):
    logits, labels, counts = long_tailed_logits()
    centred = (logits - logits.mean(1, keepdim=True)).double()
    best = minimize(
        lambda w: nll(mapped(centred, counts.double() / counts.max(), torch.tensor(w)), labels), np.full(size, 0.5)
    )
    assert nll(cda.fit_calibration(logits, labels, counts, **options)(logits), labels) == pytest.approx(
        best.fun, abs=2e-4
    )


def test_rare_tags_do_not_hold_up_the_fit_of_the_others():
    truth = 2 * torch.randn(2000, 300) + torch.linspace(-3, -9, 300)
    logits, labels = truth * (1.5 + torch.randn(300) / 5) + 2, torch.bernoulli(truth.sigmoid())
    with mock.patch.object(Likelihood, "expand", autospec=True, side_effect=Likelihood.expand) as passes:
        calibration = cda.fit_calibration(logits, labels, method="vector", multi_label=True)
    assert passes.call_count < 20
    for tag in (0, 50, 100):
        alone = LogisticRegression(C=np.inf, tol=1e-8).fit(logits[:, [tag]].double(), labels[:, tag])
        assert float(1 / calibration.temperature[tag]) == pytest.approx(alone.coef_.item(), abs=5e-3)


@pytest.mark.parametrize("known_counts", [True, False])
@pytest.mark.parametrize("calibration_prior", [None, torch.logspace(0, -2, 30)])
def test_auto_removes_a_long_tail_bias(known_counts, calibration_prior):
    counts = torch.logspace(3, 1, 30)
    logits, labels = calibrated_logits(600, 30, prior=calibration_prior)
    test_logits, test_labels = calibrated_logits(5000, 30, seed=1)
    calibration = cda.fit_calibration(
        2 * (logits + counts.log()), labels, counts if known_counts else None, target_prior="uniform"
    )
    assert nll(calibration(2 * (test_logits + counts.log())), test_labels) < 1.03 * nll(test_logits, test_labels)


@pytest.mark.filterwarnings("ignore::cda_plugin.CalibrationWarning")
@pytest.mark.parametrize(("classes", "separation"), [(2, 1), (10, 1.5), (10, 3), (100, 2.5)])
@pytest.mark.parametrize("rows", [20, 100])
@pytest.mark.parametrize("rebalanced", [False, True])
def test_auto_does_no_harm_to_a_calibrated_model(classes, separation, rows, rebalanced):
    counts = torch.logspace(3, 1, classes) if rebalanced else None
    test_logits, test_labels = calibrated_logits(2000, classes, separation, seed=999)
    totals = {"auto": 0, "ts": 0}
    for seed in range(20):
        logits, labels = calibrated_logits(rows, classes, separation, seed=seed)
        for method in totals:
            totals[method] += nll(cda.fit_calibration(logits, labels, counts, method)(test_logits), test_labels)
    assert totals["auto"] < 1.01 * totals["ts"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("multi_label", [False, True])
def test_auto_recovers_where_a_large_bias_defeats_a_temperature(multi_label):
    truth, labels = calibrated_logits(3000, 50)
    if multi_label:
        truth = 2 * torch.randn(3000, 50) - 5
        labels = torch.bernoulli(truth.sigmoid())
    logits = truth + (9 if multi_label else 10 * torch.randn(50))
    calibration = cda.fit_calibration(logits[:500], labels[:500], multi_label=multi_label)
    best = cda.metrics.nll(logits=truth[500:], labels=labels[500:])
    assert cda.metrics.nll(logits=calibration(logits[500:]), labels=labels[500:]) < 1.02 * best


def test_multi_label_auto_recovers_rare_labels():
    rates = torch.logspace(-0.5, -3.5, 60)
    truth = 1.5 * torch.randn(6000, 60) + rates.logit()
    labels, logits = torch.bernoulli(truth.sigmoid()), 2 * truth + 3 - 0.5 * rates.log()
    assert (labels[:400].sum(0) == 0).any()
    losses = {
        method: cda.metrics.nll(
            logits=cda.fit_calibration(logits[:400], labels[:400], rates * 5000, method, multi_label=True)(
                logits[400:]
            ),
            labels=labels[400:],
        )
        for method in ("auto", "ts", "cda-ts", "bcts", "vector")
    }
    assert losses["auto"] == min(losses.values()) < 1.01 * cda.metrics.nll(logits=truth[400:], labels=labels[400:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "cda_ts"}, "Did you mean 'cda-ts'"),
        ({"method": "cda-ts"}, "needs class_counts"),
        ({"class_counts": [1, 2, 3]}, r"class_counts has shape \(3,\), but there are 2"),
        ({"class_counts": [1, -2]}, "class_counts holds -2"),
        ({"target_prior": [0, 0]}, "target_prior is all zero"),
        ({"target_prior": "flat"}, "Unknown target_prior 'flat'"),
        ({"gamma": "big"}, "gamma is 'big'"),
        ({"labels": [[1, 1], [0, 1]]}, "multi_label=True"),
        ({"multi_label": True}, "multi-hot"),
        ({"logits": [[-np.inf, 0], [0, 1]]}, "-inf for a row's own label"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        cda.fit_calibration(**{"logits": [[1.0, 0], [2, 0]], "labels": [0, 1]} | options)
