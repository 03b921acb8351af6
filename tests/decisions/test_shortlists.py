import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.data import calibrated_logits

import cda_plugin as cda

TAIL = torch.logspace(0, -2, 30)


def by_definition(probs, labels, prior, coverage):
    counts = np.bincount(labels)
    scored = sorted(
        (p[y] / prior[y], 1 / (np.count_nonzero(counts) * counts[y])) for p, y in zip(probs, labels, strict=True)
    )
    level, total = 1 - coverage - max(weight for _, weight in scored), 0
    for score, weight in scored if level > 1e-9 else ():
        if (total := total + weight) >= level - 1e-12:
            return score * prior
    return 0 * prior


@pytest.mark.filterwarnings("ignore::cda_plugin.CalibrationWarning")
@given(st.integers(0, 999), st.integers(2, 30), st.integers(1, 300), st.sampled_from([0.5, 0.8, 0.9]))
def test_thresholds_follow_the_definition(seed, classes, rows, coverage):
    prior = TAIL[:classes] / TAIL[:classes].sum()
    logits, labels = calibrated_logits(rows, classes, prior=prior, seed=seed)
    rule = cda.fit_shortlist(logits=logits, labels=labels, coverage=coverage, target_prior=prior)
    expected = by_definition(logits.double().softmax(1).numpy(), labels.numpy(), prior.double().numpy(), coverage)
    assert rule.thresholds.tolist() == pytest.approx(expected, rel=1e-4)


def test_rare_classes_are_covered_where_the_plain_guarantee_drops_them():
    test_logits, test_labels = calibrated_logits(9000, 30, seed=99)
    covered = {"classes": [], "rows": []}
    for seed in range(20):
        logits, labels = calibrated_logits(3000, 30, prior=TAIL, seed=seed)
        for over, found in covered.items():
            rule = cda.fit_shortlist(logits=logits + TAIL.log(), labels=labels, over=over)
            hits = rule(logits=test_logits + TAIL.log()).gather(1, test_labels[:, None])[:, 0]
            found.append(test_labels.bincount(hits.double()) / test_labels.bincount())
    by_class, by_row = (torch.stack(found).mean(0) for found in covered.values())
    assert 0.89 < by_class.mean() < 0.925
    assert by_class[20:].mean() > 0.87 > 0.6 > by_row[20:].mean()
    assert float(by_row @ TAIL.double() / TAIL.sum()) == pytest.approx(0.9, abs=0.015)


@pytest.mark.parametrize("rows", [9, 19, 100, 109])
def test_over_rows_it_is_the_split_conformal_quantile(rows):
    logits, labels = calibrated_logits(rows, 5)
    own = logits.softmax(1).gather(1, labels[:, None])[:, 0].sort(descending=True).values
    rule = cda.fit_shortlist(probs=logits.softmax(1), labels=labels, over="rows")
    assert rule.thresholds.tolist() == pytest.approx([own[math.ceil(9 * (rows + 1) / 10) - 1].item()] * 5, rel=1e-5)


def test_tied_scores_stay_covered():
    probs = torch.tensor([[0.7, 0.2, 0.1]]).repeat(90, 1)
    assert cda.fit_shortlist(probs=probs, labels=torch.arange(90) % 3, target_prior=[7, 2, 1])(probs=probs).all()


def test_a_class_with_no_share_is_never_listed():
    logits, labels = calibrated_logits(300, 4)
    listed = cda.fit_shortlist(logits=logits, labels=labels, target_prior=[1, 1, 1, 0])(logits=logits)
    assert listed.any(0).tolist() == [True, True, True, False]


def test_a_single_row_among_ten_classes_allows_only_full_sets():
    logits, labels = calibrated_logits(500, 10)
    labels[(labels == 9).nonzero()[1:, 0]] = -100
    with pytest.warns(cda.CalibrationWarning, match="It takes 2 rows of each class"):
        assert cda.fit_shortlist(logits=logits, labels=labels)(logits=logits).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coverage": 90}, "coverage is 90"),
        ({"over": "class"}, "Did you mean 'classes'"),
        ({"labels": [[1, 1], [0, 1]]}, "fit_tag_thresholds"),
        ({"logits": [[0.3, 0.7], [0.5, 0.5]]}, "these are probabilities"),
        ({"target_prior": [1, 2, 3]}, "there are 2 classes"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(cda.InputError, match=message):
        cda.fit_shortlist(**{"logits": [[2.0, 0], [0, 3]], "labels": [0, 1]} | options)
