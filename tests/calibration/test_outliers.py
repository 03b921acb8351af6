"""A few rows with huge logits must not decide a fit."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.data import entangled_logits, long_tailed_logits

import cda_plugin as cda
from cda_plugin._core.scores import Scores
from cda_plugin.calibration.repeats import find_groups


def nll(calibration, logits, labels):
    return cda.metrics.nll(logits=calibration(logits), labels=labels)


@pytest.mark.parametrize("method", ["auto", "per-class"])
@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("factor", [30, 1e5])
def test_a_few_huge_rows_leave_the_fit_as_good(method, multi_label, factor):
    logits, labels, _ = entangled_logits(4500, multi_label=multi_label)
    logits, spoilt = 2 * logits, 2 * logits[:500]
    spoilt[[3, 200, 499]] = -factor * spoilt[[3, 200, 499]]
    clean = cda.fit_calibration(logits[:500], labels[:500], method=method, multi_label=multi_label)
    with pytest.warns(cda.CalibrationWarning, match="3 of the 500 calibration rows dwarf") as said:
        found = cda.fit_calibration(spoilt, labels[:500], method=method, multi_label=multi_label)
    assert len(said) == 1 and (found.mixing is None) == (method == "per-class")
    assert nll(found, logits[500:], labels[500:]) < 1.15 * nll(clean, logits[500:], labels[500:])
    assert spoilt.abs().max() > 5 * factor


def test_the_outlier_is_found_among_unlabelled_rows_and_keeps_its_masks():
    logits, labels, counts = long_tailed_logits()
    labels[:50], labels[60] = -100, 0
    logits[60] = torch.tensor([0, 1e7, 0, 0, 0, 0, 0, -1e9])
    with pytest.warns(cda.CalibrationWarning, match="1 of the 550"):
        found = cda.fit_calibration(logits, labels, counts, "per-class")
    logits[60] = torch.tensor([0, 20, 0, 0, 0, 0, 0, -torch.inf])
    expected = cda.fit_calibration(logits, labels, counts, "per-class")
    assert (found.probabilities(logits) - expected.probabilities(logits)).abs().max() < 0.03


def test_one_huge_row_does_not_make_the_others_look_like_copies(shared_data):
    saved = np.load(shared_data / "logits/outside/cifar10_vgg19_bn.npz")
    logits, labels = (torch.from_numpy(saved[name][:500]) for name in ("logits", "labels"))
    for row in (logits.argmax(1) != labels).nonzero()[:8, 0]:
        spoilt = logits.index_put([row], 1000 * logits[row])
        assert len(find_groups(Scores(spoilt, labels.long())).unique()) == 500


def test_a_single_output_can_be_an_outlier_too():
    logits = 4 * torch.randn(1000, 1)
    labels = (logits / 2).sigmoid().bernoulli()
    logits[0], labels[0] = -1e5, 1
    with pytest.warns(cda.CalibrationWarning, match="1 of the 1,000"):
        assert cda.fit_calibration(logits, labels).temperature.item() == pytest.approx(2, rel=0.15)


def test_a_temperature_still_minimises_the_nll_of_the_logits_as_they_are():
    logits, labels, _ = long_tailed_logits()
    logits[0] *= -30
    grid = torch.logspace(0, 2, 400).tolist()
    best = min(grid, key=lambda each: F.cross_entropy(logits / each, labels))
    assert cda.fit_calibration(logits, labels, method="ts").temperature[0] == pytest.approx(best, rel=0.02)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("size", "spread_over_classes"), [(40, False), (8, True)])
def test_large_logits_that_are_evidence_stay_as_they_are(size, spread_over_classes):
    """They are a rare class's own, or too small to saturate."""
    confident = torch.arange(2000) < 100
    sign = torch.randn(2000).sign() if spread_over_classes else 1
    logits = torch.where(confident, size * sign, torch.randn(2000) - (0 if spread_over_classes else 3))[:, None]
    truth = (logits / 4 if spread_over_classes else logits / 8 - 4).sigmoid()
    found = cda.fit_calibration(logits, truth.bernoulli()).probabilities(logits)
    assert (found - truth)[confident].abs().max() < 0.1
