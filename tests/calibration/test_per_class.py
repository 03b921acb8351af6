"""Each term of the per-class map, on a model that needs it."""

import json
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from support.commands import ROOT
from support.data import calibrated_logits, flawed_logits

import cda_plugin as cda
from cda_plugin.calibration.folds import ranks_in_class
from cda_plugin.calibration.likelihood import Likelihood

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


@pytest.mark.parametrize(("own_prior", "allowed"), [(0, 0.06), (0.5, 0.06), (1, 0.04)])
def test_a_model_is_balanced_once_however_much_of_the_prior_it_has(own_prior, allowed):
    counts = torch.tensor([500.0, 50, 5])
    (ideal, truth), bias = calibrated_logits(6000, 3, seed=99), own_prior * counts.log()

    def nll(seed):
        logits, labels = calibrated_logits(100, 3, prior=counts, seed=seed)
        return F.cross_entropy(
            cda.fit_calibration(logits + bias, labels, counts, "auto", "uniform")(ideal + bias), truth
        )

    assert sum(map(nll, range(20))) / 20 < F.cross_entropy(ideal, truth) + allowed


def test_classes_that_are_absent_by_luck_stay_rare():
    logits, labels = calibrated_logits(150, CLASSES, prior=COUNTS)
    calibration = cda.fit_calibration(logits + COUNTS.log(), labels, COUNTS)
    assert (calibration.label_counts == 0).sum() > 10
    assert calibration.prior.tolist() == pytest.approx((COUNTS / COUNTS.sum()).tolist(), rel=0.3)


@pytest.mark.parametrize(
    ("flaw", "rows"),
    [("bias by size", 120), ("scale by size", 200), ("bent bias", 200), ("own bias", 400), ("own scale", 2000)],
)
def test_each_kind_of_flaw_is_nearly_undone(flaw, rows):
    logits, labels, counts = flawed_logits(flaw, rows)
    test_logits, test_labels, _ = flawed_logits(flaw, 8000, seed=1)
    best = F.cross_entropy(*calibrated_logits(8000, 40, seed=1))
    ours, plain = (
        F.cross_entropy(cda.fit_calibration(logits, labels, counts, name, "uniform")(test_logits), test_labels) - best
        for name in ("per-class", "ts")
    )
    assert ours < 0.15 * plain


@pytest.mark.parametrize("rows", [60, 400, 3000])
def test_it_is_the_map_that_release_0_1_called_auto(rows):
    logits, labels, counts = flawed_logits("all", rows)
    labels[0] = logits[0].argmin()
    kept = torch.arange(rows) % 8 >= labels // 6 if rows == 400 else slice(None)
    calibration = cda.fit_calibration(logits[kept], labels[kept], counts, "per-class")
    for name, values in json.loads((ROOT / "tests/fixtures/per-class-v1.json").read_text())[str(rows)].items():
        assert getattr(calibration, name).tolist() == pytest.approx(values, abs=2e-3)


def test_a_few_near_misses_do_not_sharpen_a_nearly_perfect_model():
    test_logits = calibrated_logits(40_000, 10, 4.5, seed=9999)[0]
    fits = [cda.fit_calibration(*calibrated_logits(200, 10, 4.5, seed=20_000 + seed)) for seed in range(40)]
    losses = [F.cross_entropy(fit(test_logits), test_logits.softmax(1)) for fit in fits if fit.temperature[0] <= 1]
    assert max(losses) < 1.05 * F.cross_entropy(test_logits, test_logits.softmax(1))


@pytest.mark.parametrize("order", ["shuffled", "by class", "in turn"])
def test_many_rows_take_fewer_passes_to_the_same_map(monkeypatch, order):
    logits, labels = calibrated_logits(48_000, 64)
    logits = 2 * logits + torch.logspace(3, 1, 64).log()
    if order != "shuffled":  # in turn, every sixteenth row shows only four of the classes
        rows = (labels if order == "by class" else 64 * ranks_in_class(labels) + labels).argsort()
        logits, labels = logits[rows], labels[rows]

    def fitted():
        with mock.patch.object(Likelihood, "expand", autospec=True, side_effect=Likelihood.expand) as passes:
            calibration = cda.fit_calibration(logits, labels, torch.logspace(3, 1, 64), "per-class")
        return calibration.probabilities(logits), sum(call.args[0].scores.rows for call in passes.call_args_list)

    probs, rows_read = fitted()
    monkeypatch.setattr("cda_plugin.calibration.per_class._ROWS_FOR_TRENDS", len(labels))
    expected, rows_read_unsampled = fitted()
    torch.testing.assert_close(probs, expected, atol=3e-3, rtol=0)
    assert order == "in turn" or rows_read < 0.7 * rows_read_unsampled


@pytest.mark.parametrize("method", ["per-class", "vector"])
@pytest.mark.parametrize("gaps", [False, True])
def test_a_tag_that_the_model_has_backwards_keeps_about_its_rate(method, gaps):
    """No temperature can turn it round, so its logit is all but ignored."""
    labels = (torch.rand(3000, 5) < 0.2).long()
    logits = 2 * torch.randn(3000, 5) + 4 * labels - 3.4
    logits[:, 0] = -0.3 * logits[:, 0] - 6
    given = labels.masked_fill(torch.rand(3000, 5) < 0.5 * gaps, -100)
    found = cda.fit_calibration(logits, given, method=method, multi_label=True)
    assert 0.04 < found(logits).sigmoid()[:, 0].mean() < 0.25
