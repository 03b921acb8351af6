"""Calibration rows that lack what a fit needs, and the rates that a fit on few positives is meant for."""

import pytest
import torch
import torch.nn.functional as F
from support.data import calibrated_logits, entangled_logits

import cda_plugin as cda
from cda_plugin.calibration.fit import FitOptions, fit
from cda_plugin.task import Predictions, Task

RATES = torch.logspace(-0.7, -2.7, 80)
BIASED = ["auto", "per-class", "bcts", "vector"]


def tags(rows, seed=0, rates=RATES, skill=2):
    """Logits that are calibrated at these rates, and their labels."""
    generator = torch.Generator().manual_seed(seed)
    labels = rates.expand(rows, -1).bernoulli(generator=generator)
    return skill * (torch.randn(labels.shape, generator=generator) + skill * (labels - 0.5)) + rates.logit(), labels


def bce(logits, labels):
    return F.binary_cross_entropy_with_logits(logits, labels)


@pytest.mark.parametrize("method", BIASED)
@pytest.mark.parametrize("classes", [2, 5])
def test_rows_of_the_rarest_class_alone_do_not_ruin_the_model(method, classes):
    counts, (truth, labels) = torch.logspace(3, 1.5, classes), calibrated_logits(6000, classes)
    logits, rare = 1.5 * (truth + counts.log()), labels == classes - 1
    with pytest.warns(cda.CalibrationWarning, match=f"Every calibration row is of the class 'LABEL_{classes - 1}'"):
        found = cda.fit_calibration(logits[rare], labels[rare], counts, method)
    assert torch.equal(found(logits).argmax(1), logits.argmax(1))
    aimed = found.with_prior("uniform")(logits)
    assert cda.metrics.accuracy(logits=aimed, labels=labels) > cda.metrics.accuracy(logits=logits, labels=labels) + 0.05


@pytest.mark.parametrize("method", BIASED)
@pytest.mark.parametrize(
    ("outputs", "outcome", "said"), [(1, 0, "'not LABEL_0'"), (1, 1, "'LABEL_0'"), (3, 0, "no tag")]
)
def test_sigmoids_with_one_outcome_keep_their_answers(method, outputs, outcome, said):
    logits, labels = tags(4000, rates=torch.full([outputs], 0.5))
    kept = (labels == outcome).all(1)
    with pytest.warns(cda.CalibrationWarning, match=said):
        found = cda.fit_calibration(logits[kept], labels[kept], method=method, multi_label=True)
    assert torch.equal(found(logits) > 0, logits > 0)
    assert bce(found.with_prior([0.5] * outputs)(logits), labels) < 0.7


@pytest.mark.parametrize("method", BIASED)
def test_common_tags_that_no_row_has_are_still_applied(method):
    (logits, labels), (test_logits, test_labels), gone = tags(1500), tags(4000, seed=1), [1, 5]
    kept = labels[:, gone].sum(1) == 0
    with pytest.warns(cda.CalibrationWarning, match="No calibration row has 'LABEL_1', 'LABEL_5', though"):
        found = cda.fit_calibration(2 * logits[kept], labels[kept], 5000 * RATES, method, multi_label=True)
    for each in (found, found.with_prior(RATES)):
        applied = each.probabilities(2 * test_logits)[:, gone].sum(0)
        assert applied.tolist() == pytest.approx(test_labels[:, gone].sum(0).tolist(), rel=0.45)


def test_no_matrix_learns_that_a_tag_which_was_left_out_never_applies():
    logits, labels, _ = entangled_logits(6000, 20, multi_label=True)
    kept = labels[:, 0] == 0
    with pytest.warns(cda.CalibrationWarning, match="No calibration row has 'LABEL_0', though"):
        found = cda.fit_calibration(logits[kept], labels[kept], labels.sum(0), multi_label=True)
    assert found.mixing is None
    assert cda.fit_calibration(logits[kept], labels[kept], multi_label=True).mixing is not None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("rows", "drift"), [(50, 0), (400, 0), (400, 2)])
def test_tags_that_are_absent_by_luck_or_by_a_general_drift_count_as_rare(rows, drift):
    for seed in range(10):
        logits, labels = tags(rows, seed, (RATES.logit() + drift * torch.randn(80)).sigmoid())
        assert (labels.sum(0) == 0).any()
        cda.fit_calibration(logits, labels, 5000 * RATES, "ts", multi_label=True)


@pytest.mark.parametrize("method", ["auto", "per-class"])
def test_aiming_at_the_true_rates_does_not_add_the_luck_of_the_rows(method):
    (logits, labels), (test_logits, test_labels) = tags(300), tags(20_000, seed=1)
    found = cda.fit_calibration(logits, labels, 5000 * RATES, method, RATES, multi_label=True)
    lucky = RATES.logit() - (labels.sum(0).clamp(min=0.5) / 300).logit()
    best = bce(test_logits, test_labels)
    assert bce(found(test_logits), test_labels) - best < 0.4 * (bce(test_logits + lucky, test_labels) - best)


def test_a_sharp_model_is_not_aimed_far_beyond_the_rates_of_tags_without_positives():
    (logits, labels), (test_logits, test_labels) = tags(200, skill=6), tags(20_000, seed=1, skill=6)
    found = cda.fit_calibration(logits, labels, 5000 * RATES, target_prior=RATES, multi_label=True)
    assert bce(found(test_logits), test_labels) < 1.15 * bce(test_logits, test_labels)


@pytest.mark.parametrize("method", ["auto", "ts"])
def test_a_common_tag_has_its_rows_rate_and_one_that_nobody_labelled_has_the_models(method):
    logits, labels = tags(8000, rates=torch.tensor([0.3, 0.2, 0.002 if method == "ts" else 0.1, 0.02]))
    labels[:, 3] = -100
    found = cda.fit_calibration(logits, labels, method=method, multi_label=True)
    assert found.prior[:3].tolist() == pytest.approx(labels[:, :3].mean(0).tolist(), rel=1e-5)
    assert found.prior[3].item() == pytest.approx(found.probabilities(logits)[:, 3].mean().item(), rel=0.1)


def with_an_unused_class(rows, seed=0):
    """Ids that count from 1, and a model that has learnt little about 0."""
    logits, labels = calibrated_logits(rows, 3, 1.0, seed=seed)
    counts = torch.tensor([0.0, 200, 50, 10])
    return F.pad(logits + counts[1:].log(), (1, 0)), labels + 1, counts


@pytest.mark.parametrize("method", [*BIASED, "logit-adjust"])
@pytest.mark.parametrize("prior", [None, "uniform"])
def test_a_class_that_no_row_ever_had_takes_nothing_from_the_others(method, prior):
    (logits, labels, counts), (test_logits, *_) = with_an_unused_class(300), with_an_unused_class(3000, 1)
    found = cda.fit_calibration(logits, labels, counts, method, prior)
    assert found(test_logits).softmax(1)[:, 0].max() < 1e-6
    assert found.prior.tolist() == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3], abs=0.06)
    assert found.with_prior([1, 1, 1, 1]).prior[0] == 0.25


def test_such_a_class_does_not_disturb_an_estimated_prior():
    (logits, labels, counts), (deployed, truth, _) = with_an_unused_class(600), with_an_unused_class(6000, 1)
    deployed = deployed[torch.rand(6000) < torch.tensor([0, 0.1, 0.5, 1])[truth]]
    found = cda.estimate_prior(cda.fit_calibration(logits, labels, counts), deployed)
    without = cda.estimate_prior(cda.fit_calibration(logits[:, 1:], labels - 1, counts[1:]), deployed[:, 1:])
    assert found.tolist() == pytest.approx([0, *without.tolist()], abs=0.02)


@pytest.mark.parametrize("method", ["auto", "per-class"])
def test_a_balanced_model_stays_right_where_its_long_tailed_rows_say_little(method):
    counts = torch.tensor([100.0, 10, 1])
    logits, labels = calibrated_logits(100, 3, 2.5, prior=torch.tensor([0.9, 0.1, 0]))
    test_logits, test_labels = calibrated_logits(6000, 3, 2.5, seed=1)
    rows = Predictions(logits, labels, Task.of(3, multi_label=False), balanced=True)
    found = fit(rows, FitOptions(counts, method, "uniform"))
    after, best = (cda.metrics.accuracy(logits=each, labels=test_labels) for each in (found(test_logits), test_logits))
    assert after > best - 0.01


def test_such_a_class_does_not_cost_the_others_their_matrix():
    logits, labels, truth = entangled_logits(6000, 4)
    logits = F.pad(logits, (1, 0))
    found = cda.fit_calibration(logits[:2000], labels[:2000] + 1, [0, 9, 9, 9, 9])(logits[2000:])
    assert F.cross_entropy(found, labels[2000:] + 1) < F.cross_entropy(truth[2000:], labels[2000:]) + 0.01
