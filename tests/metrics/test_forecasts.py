"""Smooth and debiased ECE, and the areas under curves, against other implementations and plain loops."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import softmax
from scipy.stats import norm
from sklearn.metrics import roc_auc_score
from support.data import calibrated_logits

from cda_plugin import InputError, metrics


def top_class(rows, sharpness, seed=0):
    logits, labels = calibrated_logits(rows, 5, 1.5, seed=seed)
    probs = softmax(sharpness * logits.double().numpy(), 1)
    return probs, labels.numpy(), probs.max(1), probs.argmax(1) == labels.numpy()


@pytest.mark.parametrize(("rows", "sharpness"), [(30, 1), (800, 1), (800, 0.5), (800, 4)])
def test_smooth_ece_follows_its_definition(rows, sharpness):
    probs, labels, confidence, right = top_class(rows, sharpness)
    grid = (np.arange(1000)[:, None] + 0.5) / 1000

    def at(width):
        kernel = sum(norm.pdf(grid, sign * confidence + shift, width) for sign in (1, -1) for shift in (-2, 0, 2))
        return np.abs(kernel @ (confidence - right)).mean() / rows

    expected = brentq(lambda width: at(width) - width, 0.003, 1)
    assert metrics.smooth_ece(probs=probs, labels=labels) == pytest.approx(expected, abs=1e-4)
    assert metrics.smooth_ece(probs=confidence[:, None], labels=right) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("sharpness", [0.5, 1, 2])
def test_they_agree_with_their_authors_packages(sharpness):
    relplot, kumar = pytest.importorskip("relplot"), pytest.importorskip("calibration.utils")
    probs, labels, confidence, right = top_class(3000, sharpness)
    assert metrics.smooth_ece(probs=probs, labels=labels) == pytest.approx(relplot.smECE(confidence, right), abs=3e-3)
    bins = kumar.bin(list(zip(confidence, right.astype(int), strict=True)), kumar.get_equal_prob_bins(confidence, 10))
    assert metrics.debiased_ece(probs=probs, labels=labels) == pytest.approx(kumar.unbiased_l2_ce(bins))


@given(st.integers(0, 999), st.integers(2, 200), st.sampled_from([1, 3]), st.integers(1, 12))
def test_debiased_ece_follows_its_definition(seed, rows, sharpness, n_bins):
    probs, labels, confidence, right = top_class(rows, sharpness, seed)
    total = 0
    for inside in (np.ceil(confidence * n_bins) == b for b in range(1, n_bins + 1)):
        if (n := inside.sum()) > 1:
            total += n / rows * ((confidence - right)[inside].mean() ** 2 - right[inside].var() / (n - 1))
    assert metrics.debiased_ece(probs=probs, labels=labels, n_bins=n_bins) == pytest.approx(
        max(total, 0) ** 0.5, abs=1e-7
    )


@given(st.integers(0, 999), st.integers(10, 80), st.booleans())
def test_areas_match_scikit_learn_and_a_loop(seed, rows, ties):
    logits, labels = (each.numpy() for each in calibrated_logits(rows, 3, 1.0, seed=seed))
    probs = softmax(logits.astype(float), 1)
    probs = np.c_[probs[:, :2].round(1), 1 - probs[:, :2].round(1).sum(1)].clip(0).round(1) if ties else probs
    confidence, right = probs.max(1), probs.argmax(1) == labels
    assume(len(set(labels)) == 3 and not right.all() and np.allclose(probs.sum(1), 1))
    given_rows = {"probs": probs, "labels": labels} if ties else {"logits": logits, "labels": labels}
    assert metrics.auroc(**given_rows) == pytest.approx(roc_auc_score(labels, probs, multi_class="ovr"))
    assert metrics.error_auroc(**given_rows) == pytest.approx(roc_auc_score(right, confidence))
    assert metrics.aurc(**given_rows) == pytest.approx(np.mean([1 - right[confidence >= c].mean() for c in confidence]))


@given(st.integers(0, 999), st.booleans(), st.booleans())
def test_the_area_of_two_classes_matches_scikit_learn(seed, ties, weighed):
    logits, labels = calibrated_logits(60, 2, 1.0, seed=seed)
    logits = (logits.round() if ties else logits).index_put((torch.tensor(0), 1 - labels[0]), torch.tensor(-torch.inf))
    expected = roc_auc_score(labels, logits.double().diff()[:, 0].clamp(-99, 99))
    prior = [0.9, 0.1] if weighed else None
    assert metrics.auroc(logits=logits, labels=labels, target_prior=prior) == pytest.approx(expected)


@given(
    st.integers(0, 999),
    st.integers(2, 300),
    st.sampled_from([0.02, 0.4]),
    st.sampled_from(["ties", "wide", "masks", "plain"]),
)
def test_float32_scores_rank_as_float64_ones_do(seed, rows, rate, kind):
    rng = np.random.default_rng(seed)
    logits, hot = 4 * rng.normal(size=(rows, 6)), rng.random((rows, 6)) < rate
    hot[:2, 0] = True, False
    forms = {"ties": logits.round(), "wide": logits**31, "masks": np.where(hot | (logits > 0), logits, -1e9)}
    logits = forms.get(kind, logits).clip(-1e38, 1e38).astype(np.float32)
    for function in (metrics.average_precision, metrics.auroc):
        np.testing.assert_allclose(
            *(function(logits=z, labels=hot, multi_label=True) for z in (logits, logits.astype(float)))
        )


def test_auroc_of_tags_leaves_out_unlabelled_entries_and_one_sided_labels():
    rng = np.random.default_rng(0)
    probs = rng.random((200, 4)).round(1)
    labels = np.where(rng.random((200, 4)) < 0.2, -100, rng.random((200, 4)) < probs * [1, 0.5, 0.2, 0])
    expected = np.mean([roc_auc_score(y[y >= 0], p[y >= 0]) for p, y in zip(probs.T[:3], labels.T, strict=False)])
    assert metrics.summary(probs=probs, labels=labels)["auroc"] == pytest.approx(expected)
    with pytest.raises(InputError, match="undefined"):
        metrics.auroc(probs=probs[:, 3:], labels=labels[:, 3:])
