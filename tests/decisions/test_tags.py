import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, precision_score
from support.data import calibrated_logits

import cda_plugin as cda


def tagged(rows, labels=30, seed=0):
    generator = torch.Generator().manual_seed(seed)
    logits = 2.5 * torch.randn(rows, labels, generator=generator) + torch.linspace(-2, -8, labels)
    return logits, torch.bernoulli(logits.sigmoid(), generator=generator).long()


@given(st.integers(0, 999), st.integers(1, 40), st.integers(2, 5), st.sampled_from(["micro", "macro"]))
def test_with_few_rows_it_is_the_best_single_threshold(seed, rows, labels, average):
    logits, hot = tagged(rows, labels, seed)
    probs = logits.add(2).sigmoid().round(decimals=1 + seed % 3)
    assume(hot.any())
    rule = cda.fit_tag_thresholds(probs=probs, labels=hot, average=average)
    best = max(
        cda.metrics.f1(probs=(probs >= cut).float(), labels=hot, multi_label=True, average=average)
        for cut in probs.unique()
    )
    assert f1_score(hot, rule(probs=probs), average=average, zero_division=0) == pytest.approx(best)
    assert len(rule.thresholds.unique()) == 1


@pytest.mark.parametrize("average", ["micro", "macro"])
def test_a_label_gets_its_own_threshold_only_where_its_rows_show_the_need(average):
    (logits, hot), (test_logits, test_hot) = tagged(3000), tagged(9000, seed=1)
    shift = torch.zeros(30).index_fill(0, torch.tensor([0]), -4)
    rule = cda.fit_tag_thresholds(logits=logits + shift, labels=hot, average=average)
    assert rule.thresholds[0] < 0.1 * rule.thresholds[-1]
    assert len(rule.thresholds.unique()) <= 4
    ideal = max(f1_score(test_hot, test_logits > cut, average=average) for cut in np.linspace(-2, 0, 9))
    assert f1_score(test_hot, rule(logits=test_logits + shift), average=average) > ideal - 0.015


def test_a_precision_holds_on_new_rows():
    test_logits, test_hot = tagged(9000, seed=99)
    fits = (
        cda.fit_tag_thresholds(logits=z, labels=y, precision=0.8) for z, y in (tagged(1500, seed=s) for s in range(10))
    )
    found = [precision_score(test_hot, rule(logits=test_logits), average="micro") for rule in fits]
    assert 0.79 < np.mean(found) < 0.84


def test_unlabelled_entries_do_not_count():
    logits, hot = tagged(500)
    blank = torch.rand(hot.shape) < 0.3
    first, second = (
        cda.fit_tag_thresholds(logits=logits.masked_fill(blank, noise), labels=hot.masked_fill(blank, -100))
        for noise in (9, -9)
    )
    assert torch.equal(first.thresholds, second.thresholds)


@pytest.mark.parametrize("aim", ["sensitivity", "specificity"])
@pytest.mark.parametrize("form", ["one output", "second", "first"])
def test_an_operating_point_holds_on_average(aim, form):
    def shaped(logits):
        return logits.diff() if form == "one output" else logits

    positive, found = int(form != "first"), []
    test_logits, test_labels = calibrated_logits(20_000, 2, 1.0, seed=999)
    for seed in range(60):
        logits, labels = calibrated_logits(300, 2, 1.0, torch.tensor([3.0, 1]), seed)
        rule = cda.fit_tag_thresholds(logits=shaped(logits), labels=labels, positive=positive, **{aim: 0.9})
        chosen = rule(logits=shaped(test_logits))
        assert form == "one output" or (chosen.sum(1) == 1).float().mean() > 0.9999
        right = chosen[:, -positive] == (test_labels == positive)
        found.append(right[(test_labels == positive) == (aim == "sensitivity")].float().mean())
    assert 0.89 < np.mean(found) < 0.92


def test_too_few_positives_call_every_row_positive():
    with pytest.warns(cda.CalibrationWarning, match="takes 19 positive rows, and there are 2"):
        rule = cda.fit_tag_thresholds(probs=[[0.9], [0.8], [0.1]], labels=[1, 1, 0], sensitivity=0.95)
    assert rule(probs=[[0.0]]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": 0.9, "sensitivity": 0.9}, "Pass one"),
        ({"sensitivity": 0.9}, "need two classes"),
        ({"labels": [0, 2]}, "fit_shortlist"),
        ({"labels": [[0, 0, 0]] * 2}, "no positives"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(cda.InputError, match=message):
        cda.fit_tag_thresholds(**{"logits": [[2.0, 0, 1], [0, 3, 1]], "labels": [[1, 0, 1], [0, 1, 0]]} | options)


def at_rates(rows, rates, seed=0):
    generator = torch.Generator().manual_seed(seed)
    hot = torch.bernoulli(torch.tensor(rates).expand(rows, -1), generator=generator)
    return 3.5 * (torch.randn(hot.shape, generator=generator) + 3.5 * (hot - 0.5)), hot.long()


@pytest.mark.parametrize("rates", [[0.02], [0.02, 0.1, 0.6]])
def test_precision_and_f1_are_for_the_target_rates(rates):
    (logits, hot), (test, truth) = at_rates(20_000, [0.3] * len(rates)), at_rates(100_000, rates, seed=1)
    logits, test = (each + torch.tensor(rates).logit() for each in (logits, test))

    def applied(**aims):
        return cda.fit_tag_thresholds(logits=logits, labels=hot, target_prior=rates, **aims)(logits=test)

    found = applied(precision=0.8)
    precisions = [precision_score(*each) for each in zip(truth.T, found.T, strict=True)]
    assert precisions == pytest.approx([0.8] * len(rates), abs=0.04)
    ideal = max(f1_score(truth.flatten(), test.flatten() > cut) for cut in (-0.5, -0.25, 0))
    assert f1_score(truth.flatten(), applied().flatten()) > ideal - 0.01


@pytest.mark.parametrize("positive", [0, 1])
def test_a_softmax_takes_its_positive_rate_from_the_target_prior(positive):
    logits, hot = at_rates(3000, [0.5])
    expected = cda.fit_tag_thresholds(logits=logits, labels=hot, precision=0.8, target_prior=[0.05])
    order = [1 - positive, positive]
    pair, prior = torch.cat([0 * logits, logits], 1)[:, order], torch.tensor([95, 5])[order]
    labels = torch.tensor(order)[hot[:, 0]]
    rule = cda.fit_tag_thresholds(logits=pair, labels=labels, precision=0.8, positive=positive, target_prior=prior)
    assert torch.equal(rule(logits=pair)[:, positive], expected(logits=logits)[:, 0])


def test_the_order_of_the_rows_does_not_matter():
    """Torch rounds a sigmoid differently at the end of an array."""
    for _ in range(300):
        labels = (torch.arange(40) < 12).long()[:, None]
        logits, order = torch.randn(40, 1) + labels - 2, torch.randperm(40)
        first, second = (
            cda.fit_tag_thresholds(logits=logits[rows], labels=labels[rows]).thresholds
            for rows in (order, order.flip(0))
        )
        assert first.item() == pytest.approx(second.item(), abs=1e-6)
