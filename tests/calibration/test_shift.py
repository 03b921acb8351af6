import pytest
import torch
import torch.nn.functional as F
from support.data import calibrated_logits

import cda_plugin as cda


def nll(logits, labels):
    return F.cross_entropy(logits, labels).item()


@pytest.mark.parametrize("order", ["with", "against", "random", "none"])
def test_estimate_prior_wins_most_of_the_true_priors_gain(order):
    counts = torch.logspace(3, 1, 30)
    shares = {"with": counts, "against": counts.flip(0), "random": counts[torch.randperm(30)], "none": torch.ones(30)}[
        order
    ]
    logits, labels = calibrated_logits(3000, 30)
    calibration = cda.fit_calibration(logits + counts.log(), labels, counts)
    logits, labels = calibrated_logits(1500, 30, prior=shares, seed=1)
    logits = logits + counts.log()
    estimate = cda.estimate_prior(calibration, logits)
    plain, estimated, true = (
        nll(c(logits), labels) for c in (calibration, *map(calibration.with_prior, (estimate, shares)))
    )
    assert estimate.sum().item() == pytest.approx(1)
    assert plain - estimated >= 0.8 * (plain - true) - 0.002


def test_estimate_prior_starts_from_any_prior():
    logits, labels = calibrated_logits(4000, 10)
    calibration = cda.fit_calibration(logits[:2000], labels[:2000], target_prior=torch.logspace(0, -2, 10))
    assert (cda.estimate_prior(calibration, logits[2000:]) - 0.1).abs().max() < 0.025
