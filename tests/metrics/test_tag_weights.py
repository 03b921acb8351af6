"""A target prior weighs each tag's entries to its rate, as scikit-learn's sample weights would."""

import numpy as np
import pytest
import torch
from scipy.special import expit, logit
from sklearn import metrics as sk

from cda_plugin import metrics
from cda_plugin._core.scores import Scores
from cda_plugin.metrics.binning import Weights
from cda_plugin.metrics.summaries import summarise
from cda_plugin.metrics.sums import Options

RATES = np.array([0.05, 0.5, 0.02, 0.3])


def shifted(rows, tags=4, seed=0, gaps=False, skill=2):
    """Logits that are calibrated at `RATES`, on rows in which every tag has a rate of 0.2."""
    generator = np.random.default_rng(seed)
    labels = (generator.random((rows, tags)) < 0.2).astype(int)
    logits = skill * (generator.normal(size=labels.shape) + skill * (labels - 0.5)) + logit(RATES[:tags])
    labels = np.where(generator.random(labels.shape) < 0.3 * gaps, -100, labels)
    return {"logits": logits, "labels": labels, "multi_label": True, "target_prior": RATES[:tags]}


def columns(rows):
    """Each tag's labelled entries: outcomes, probabilities and weights."""
    for labels, logits, rate in zip(rows["labels"].T, rows["logits"].T, RATES, strict=False):
        hot = labels[labels >= 0]
        yield hot, expit(logits[labels >= 0]), np.where(hot, rate / hot.mean(), (1 - rate) / (1 - hot.mean()))


def binned_gap(hot, probs, weights):
    return abs(np.bincount(np.ceil(10 * probs).astype(int) - 1, weights * (probs - hot))).sum() / weights.sum()


def ranged_gaps(hot, probs, weights):
    """Of four ranges with equally many rows: each one's summed gap, and its weight."""
    order = probs.argsort()
    parts = np.split(order, len(order) // 4 * np.arange(1, 4))
    return np.array([(abs(weights[part] @ (probs - hot)[part]), weights[part].sum()) for part in parts]).T


@pytest.fixture(params=[False, True], ids=["whole", "partly labelled"])
def rows(request, monkeypatch):
    monkeypatch.setattr("cda_plugin._core.scores.chunk_size", lambda _: 256)
    found = shifted(600, gaps=request.param)
    return found | {"logits": 1.5 * found["logits"] + 1}


def test_the_summary_is_that_of_weighed_entries(rows):
    tags = list(columns(rows))
    hot, probs, weights = map(np.concatenate, zip(*tags, strict=True))

    def by_tag(score, cut=lambda each: each):
        return [score(y, cut(p), sample_weight=w) for y, p, w in tags]

    expected = {
        "mean_average_precision": np.mean(by_tag(sk.average_precision_score)),
        "auroc": np.mean(by_tag(sk.roc_auc_score)),
        "nll": sum(by_tag(sk.log_loss)),
        "brier": sum(by_tag(sk.brier_score_loss)),
        "macro_f1": np.mean(by_tag(sk.f1_score, np.round)),
        "micro_precision": sk.precision_score(hot, probs.round(), sample_weight=weights),
        "micro_recall": sk.recall_score(hot, probs.round(), sample_weight=weights),
        "accuracy": sk.accuracy_score(hot, probs.round(), sample_weight=weights),
        "ece": binned_gap(hot, probs, weights),
        "sce": np.mean([binned_gap(*tag) for tag in tags]),
    }
    found = metrics.summary(**rows)
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_tace_weighs_ranges_of_equally_many_rows(rows):
    ranges = [ranged_gaps(*tag) for tag in columns(rows)]
    by_count = np.mean([gaps.sum() / sizes.sum() for gaps, sizes in ranges])
    evenly = np.mean([gaps / sizes for gaps, sizes in ranges])
    found = [metrics.tace(**rows, n_bins=4, threshold=0, weighting=each) for each in ("count", "uniform")]
    assert found == pytest.approx([by_count, evenly])


@pytest.mark.parametrize("class_id", [None, 2])
def test_curves_are_those_of_weighed_entries(rows, class_id):
    tags = list(columns(rows))
    hot, probs, weights = map(np.concatenate, zip(*tags, strict=True))
    bins = np.ceil(10 * probs).astype(int) - 1
    come_true = np.bincount(bins, weights * hot) / np.bincount(bins, weights)
    np.testing.assert_allclose(metrics.reliability(**rows).accuracy, come_true)
    hot, probs, weights = (hot, probs, weights) if class_id is None else tags[class_id]
    curve = metrics.precision_recall_curve(**rows, class_id=class_id)
    expected = sk.precision_recall_curve(hot, probs, sample_weight=weights)
    np.testing.assert_allclose([curve.precision, curve.recall], [part[-2::-1] for part in expected[:2]], atol=1e-9)


@pytest.mark.parametrize("tags", [2, 4, 40])
def test_a_resample_is_weighed_as_its_rows_would_be(tags, monkeypatch):
    monkeypatch.setattr("cda_plugin._core.scores.chunk_size", lambda _: 16)  # so that 40 tags span three blocks
    labels, logits, rates = (torch.rand(300, tags) < 0.2).long(), torch.randn(300, tags), torch.rand(tags) / 2
    picks, scores = torch.randint(300, (2, 300)), Scores(logits + 2 * labels, labels)
    draws = torch.stack([each.bincount(minlength=300) for each in picks], 1).float()
    found = summarise(scores, Options(), Weights.of(scores, rates, draws))
    expected = metrics.summary(logits=scores.values[picks[1]], labels=labels[picks[1]], target_prior=rates)
    for name in expected.keys() - {"tace", "debiased_ece"}:  # these two know that copies are not new rows
        assert float(found[name][1]) == pytest.approx(expected[name], rel=1e-3), name


def test_a_tag_without_positives_is_left_as_it_is():
    rows = {"logits": [[1.0, -2.0], [-1.0, 0.5]], "labels": [[1, 0], [0, 0]], "multi_label": True}
    assert metrics.nll(**rows, target_prior=[0.5, 0.3]) == pytest.approx(metrics.nll(**rows))


@pytest.mark.parametrize(("tags", "skill"), [(2, 2), (4, 2), (4, 0.1)])
def test_a_model_for_other_rates_scores_what_a_perfect_one_would(tags, skill):
    draws = [shifted(2000, tags, seed, skill=skill) for seed in range(80)]
    found, floors = ([function(**rows) for rows in draws] for function in (metrics.summary, metrics.if_calibrated))
    for name in ("ece", "sce", "tace"):
        error, floor = (np.mean([each[name] for each in side]) for side in (found, floors))
        assert floor == pytest.approx(error, rel=0.15)
    assert metrics.intervals(**draws[0])["sce"].low == 0
    assert metrics.intervals(**draws[0] | {"target_prior": None})["sce"].low > 0.05


def test_a_few_heavy_positives_that_are_all_right_leave_doubt():
    labels = np.arange(200)[:, None] < [4, 4]
    found = metrics.intervals(logits=10.0 * labels - 5, labels=labels, multi_label=True, target_prior=[0.5, 0.5])
    as_good_as = 2 / (0.5**2 / 4 + 0.5**2 / 196)
    assert found["accuracy"].low == pytest.approx(as_good_as / (as_good_as + 1.96**2), abs=1e-3)


def test_a_whole_block_of_tags_may_have_no_positive(monkeypatch):
    monkeypatch.setattr("cda_plugin._core.scores.chunk_size", lambda _: 16)
    logits, labels = np.random.default_rng(0).normal(size=(200, 40)), np.zeros((200, 40), int)
    labels[:, :4] = shifted(200)["labels"]
    rates = np.resize(RATES, 40)
    found = metrics.intervals(logits=logits, labels=labels, multi_label=True, target_prior=rates, resamples=20)
    each = [
        sk.average_precision_score(hot, probs, sample_weight=weights)
        for hot, probs, weights in columns({"logits": logits, "labels": labels})
    ]
    assert found["mean_average_precision"].value == pytest.approx(np.mean(each))
