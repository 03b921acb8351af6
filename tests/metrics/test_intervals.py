"""Intervals hold their level. recipes/benchmarks/intervals.py does this with more draws and sizes."""

import intervals as simulation
import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from support.data import calibrated_logits
from support.memory import allocations

from cda_plugin import metrics


@pytest.mark.parametrize("title", [title for title in simulation.MODELS if "little" not in title])
def test_every_interval_covers_the_truth(title):
    model = simulation.MODELS[title]
    found = simulation.coverage(model, simulation.truth_of(model, title.endswith("calibrated"), 200_000), 200, 60)
    assert {name: share for name, (share, width) in found.items() if share < 0.83 or width > 2.5} == {}
    assert 0.93 < np.mean([share for share, _ in found.values()]) < 0.99


def test_a_label_with_one_right_prediction_leaves_doubt_in_the_mean_over_labels():
    probs = np.where(np.eye(50, 4), 0.9, 0.1)
    found = metrics.intervals(probs=probs, labels=probs > 0.5, multi_label=True)
    assert found["macro_precision"].low < found["micro_precision"].low - 0.1


def test_a_perfect_model_scores_what_is_shown_beside_it():
    draws = [calibrated_logits(700, 10, seed=seed) for seed in range(40)]
    shown = metrics.if_calibrated(logits=draws[0][0], labels=draws[0][1])
    for name in ("ece", "sce", "tace", "uce"):
        assert shown[name] == pytest.approx(
            np.mean([getattr(metrics, name)(logits=z, labels=y) for z, y in draws]), rel=0.2
        )


@pytest.mark.parametrize("tags", [2, 40])
def test_so_does_a_perfect_tagger_with_partly_labelled_rows(tags):
    generator = np.random.default_rng(0)
    probs = generator.beta(np.linspace(2, 0.1, tags), 3, (700, tags))
    gaps = generator.random(probs.shape) < np.linspace(0, 0.6, tags)
    draws = [np.where(gaps, -100, generator.random(probs.shape) < probs) for _ in range(40)]
    shown = metrics.if_calibrated(probs=probs, labels=np.where(gaps, -100, 1), multi_label=True)
    for name in ("ece", "sce", "tace"):
        expected = np.mean([getattr(metrics, name)(probs=probs, labels=y, multi_label=True) for y in draws])
        assert shown[name] == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("multi_label", [False, True])
def test_resampling_on_few_levels_gives_the_intervals_of_every_row(monkeypatch, multi_label):
    logits, labels = (simulation.sigmoid_model if multi_label else simulation.softmax_model)(2, 1, 6000, 0)
    found = {}
    for levels in (None, 48):
        monkeypatch.setattr("cda_plugin.metrics.bootstrap._LEVELS", levels)
        found[levels] = metrics.intervals(logits=logits, labels=labels)
    for name, (value, low, high) in found[None].items():
        assert found[48][name] == pytest.approx((value, low, high), abs=0.1 * (high - low)), name
    for name in ("mean_average_precision", "auroc") if multi_label else ("aurc", "error_auroc"):
        assert found[48][name] != found[None][name]


def test_resampling_common_tags_takes_little_memory():
    logits = torch.randn(4000, 40)
    labels = torch.rand_like(logits) < logits.sigmoid()
    # A value for every positive and resample would be 128 MB.
    assert max(allocations(lambda: metrics.intervals(logits=logits, labels=labels))) < 20e6


@pytest.mark.parametrize("rows", [1, 7])
def test_rows_that_are_all_right_leave_room_for_doubt(rows):
    found = metrics.intervals(probs=[[0.99, 0.01]] * rows, labels=[0] * rows)
    assert found["accuracy"][1:] == pytest.approx(binomtest(rows, rows).proportion_ci(method="wilson"))
    assert found["nll"].high > 0.3
    assert found["ece"].low == 0
    assert 0.3 < found["ece"].high <= 1


@pytest.mark.filterwarnings("error")
def test_a_label_that_was_ruled_out_gives_an_infinite_loss_quietly():
    found = metrics.intervals(logits=[[0.0, -np.inf], [1, 0], [0, 1]], labels=[1, 0, 1])
    assert found["nll"] == (np.inf,) * 3


def test_a_change_in_one_row_is_not_called():
    change = metrics.compare(before_logits=[[0.0, 3]], after_logits=[[3.0, 0]], labels=[0]).difference["accuracy"]
    assert change.low < 0 < change.high


@pytest.mark.parametrize("name", ["accuracy", "nll", "ece", "brier"])
def test_a_paired_interval_covers_the_true_change(name):
    def sides(rows, seed):
        (before, labels), (after, _) = (simulation.softmax_model(*each, rows, seed) for each in ((1.5, 0.3), (1, 0)))
        return {"before_logits": before, "after_logits": after, "labels": labels}

    before, after, labels = sides(300_000, 999).values()
    truth = getattr(metrics, name)(logits=before, labels=labels) - getattr(metrics, name)(logits=after, labels=labels)
    changes = [metrics.compare(**sides(300, seed), resamples=60).difference[name] for seed in range(25)]
    assert sum(low <= truth <= high for _, low, high in changes) >= 21
