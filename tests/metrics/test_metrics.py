import definitions
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn import metrics as sk
from support.data import long_tailed_logits
from torchmetrics.functional.classification import multiclass_calibration_error

from cda_plugin import metrics
from cda_plugin._core.checks import checked_scores
from cda_plugin.metrics.binning import Weights
from cda_plugin.metrics.summaries import defined_values, summarise
from cda_plugin.metrics.sums import Options

SCALARS = ["accuracy", "nll", "ece", "sce", "tace", "brier", "uce"]


@st.composite
def problems(draw, multi_label=False, ties=False):
    rng = np.random.default_rng(draw(st.integers(0, 2**31)))
    rows, classes = draw(st.integers(2, 60)), draw(st.integers(2, 20))
    logits = rng.normal(0, draw(st.sampled_from([0.3, 2, 6])), (rows, classes))
    labels = (rng.random((rows, classes)) < 0.3).astype(int) if multi_label else rng.integers(classes, size=rows)
    return logits.round() if ties else logits, labels


@given(problems(), st.integers(1, 15), st.booleans())
def test_softmax_metrics_match_their_definitions(problem, n_bins, as_logits):
    logits, labels = problem
    probs = softmax(logits, 1)
    scores = {"logits": logits} if as_logits else {"probs": probs}
    summary = metrics.summary(**scores, labels=labels, n_bins=n_bins)
    for name in ("ece", "sce", "tace", "uce"):
        expected = pytest.approx(getattr(definitions, name)(probs, labels, n_bins), abs=1e-9)
        assert getattr(metrics, name)(**scores, labels=labels, n_bins=n_bins) == expected
        assert summary[name] == expected
    uniform = {"n_bins": n_bins, "threshold": 0.02, "weighting": "uniform"}
    assert metrics.tace(**scores, labels=labels, **uniform) == pytest.approx(definitions.tace(probs, labels, **uniform))
    assert summary["nll"] == pytest.approx(-np.log(probs[range(len(labels)), labels]).mean())
    assert summary["brier"] == pytest.approx(((probs - definitions.hot(probs, labels)) ** 2).sum(1).mean())
    assert summary["accuracy"] == pytest.approx(sk.accuracy_score(labels, probs.argmax(1)))


@given(problems(multi_label=True), st.integers(1, 15), st.booleans())
def test_sigmoid_metrics_match_their_definitions(problem, n_bins, as_logits):
    logits, labels = problem
    probs = expit(logits)
    scores = {"logits": logits} if as_logits else {"probs": probs}
    summary = metrics.summary(**scores, labels=labels, n_bins=n_bins)
    for name in ("ece", "sce", "tace"):
        expected = pytest.approx(getattr(definitions, name)(probs, labels, n_bins), abs=1e-9)
        assert getattr(metrics, name)(**scores, labels=labels, n_bins=n_bins) == expected
        assert summary[name] == expected
    assert metrics.brier(**scores, labels=labels) == pytest.approx(((probs - labels) ** 2).sum(1).mean())
    assert metrics.nll(**scores, labels=labels) == pytest.approx(
        -np.log(np.where(labels, probs, 1 - probs)).sum(1).mean(), rel=1e-5
    )
    assert metrics.accuracy(**scores, labels=labels) == pytest.approx(((probs >= 0.5) == labels).mean())


@pytest.mark.parametrize("kind", ["tags", "partly labelled", "class ids", "weighed"])
def test_the_pooled_curve_matches_scikit_learn(kind):
    logits, ids, _ = long_tailed_logits(300, 5)
    logits, hot, weights = np.round(np.asarray(logits)), np.eye(5)[ids], np.ones((300, 5))
    rows = {"labels": ids, "target_prior": np.arange(1, 6) if kind == "weighed" else None}
    if kind == "weighed":
        weights *= (rows["target_prior"] / np.bincount(ids))[ids, None]
    elif kind != "class ids":
        hot = np.random.default_rng(0).choice([0, 1] if kind == "tags" else [0, 1, -100], hot.shape)
        rows = {"labels": hot, "multi_label": True}
    curve = metrics.precision_recall_curve(logits=logits, **rows)
    expected = sk.precision_recall_curve(hot[hot >= 0], logits[hot >= 0], sample_weight=weights[hot >= 0])
    np.testing.assert_allclose([curve.precision, curve.recall], [part[-2::-1] for part in expected[:2]], 1e-6)
    np.testing.assert_array_equal(curve.thresholds, expected[2][::-1])


@given(problems(multi_label=True, ties=True))
def test_ranking_and_decisions_match_scikit_learn(problem):
    logits, labels = problem
    precisions = metrics.average_precision(logits=logits, labels=labels)
    for column, value in enumerate(precisions):
        if not labels[:, column].any():
            assert value.isnan()
            continue
        assert value == pytest.approx(sk.average_precision_score(labels[:, column], logits[:, column]))
        curve = metrics.precision_recall_curve(logits=logits, labels=labels, class_id=column)
        precision, recall, _ = sk.precision_recall_curve(labels[:, column], logits[:, column])
        np.testing.assert_allclose([curve.precision, curve.recall], [precision[-2::-1], recall[-2::-1]])
    for average in (None, "micro", "macro"):
        expected = sk.precision_recall_fscore_support(labels, logits >= 0, average=average, zero_division=0)
        for name, value in zip(("precision", "recall", "f1"), expected, strict=False):
            np.testing.assert_allclose(getattr(metrics, name)(logits=logits, labels=labels, average=average), value)


@given(problems(ties=True))
def test_single_label_precision_and_recall_match_scikit_learn(problem):
    logits, labels = problem
    expected = sk.precision_recall_fscore_support(
        labels, logits.argmax(1), labels=range(logits.shape[1]), zero_division=0
    )
    np.testing.assert_allclose(metrics.precision(logits=logits, labels=labels), expected[0])
    np.testing.assert_allclose(metrics.recall(logits=logits, labels=labels), expected[1])


@given(st.booleans().flatmap(lambda multi_label: problems(multi_label, ties=True)))
def test_row_order_does_not_matter_even_with_ties(problem):
    logits, labels = problem
    assert metrics.summary(logits=logits[::-1], labels=labels[::-1]) == pytest.approx(
        metrics.summary(logits=logits, labels=labels)
    )


@pytest.mark.parametrize("multi_label", [False, True])
def test_chunks_and_blocks_change_nothing(monkeypatch, multi_label):
    logits, labels, counts = long_tailed_logits(300, 40)
    labels = torch.rand(300, 40) < 0.1 if multi_label else labels
    whole = metrics.summary(logits=logits, labels=labels, class_counts=counts)
    monkeypatch.setattr("cda_plugin._core.scores.chunk_size", lambda _: 256)
    assert metrics.summary(logits=logits, labels=labels, class_counts=counts) == pytest.approx(whole, rel=1e-5)


def test_ece_matches_torchmetrics_and_its_diagram():
    logits, labels, _ = long_tailed_logits()
    value = metrics.ece(logits=logits, labels=labels, n_bins=15)
    assert value == pytest.approx(multiclass_calibration_error(logits, labels, 8, n_bins=15).item(), abs=1e-6)
    bins = metrics.reliability(logits=logits, labels=labels, n_bins=15)
    assert (bins.count * (bins.accuracy - bins.confidence).abs()).nansum() / len(labels) == pytest.approx(value)


def test_groups_go_by_true_class_for_accuracy_and_predicted_class_for_ece():
    logits, labels, _ = long_tailed_logits(classes=6)
    counts = np.array([19, 500, 20, 101, 100, 3])
    probs, labels = softmax(logits.double().numpy() / 4, 1), labels.numpy()
    summary, predicted = metrics.summary(probs=probs, labels=labels, class_counts=counts), probs.argmax(1)

    def ece_of(classes):
        return definitions.ece(probs[np.isin(predicted, classes)], labels[np.isin(predicted, classes)])

    for name, classes in {"many": [1, 3], "medium": [2, 4], "few": [0, 5]}.items():
        assert summary[f"accuracy_{name}"] == pytest.approx((predicted == labels)[np.isin(labels, classes)].mean())
        assert summary[f"ece_{name}"] == pytest.approx(ece_of(classes))
    assert summary["worst_third_ece"] == pytest.approx(max(map(ece_of, [[1, 3], [2, 4], [0, 5]])))
    assert "ece_few" not in metrics.summary(probs=probs, labels=labels, class_counts=[50] * 6)


@pytest.mark.parametrize("convert", [list, np.array, torch.tensor])
def test_values_on_a_bin_edge(convert):
    assert metrics.ece(probs=convert([[0.95, 0.05], [1, 0]]), labels=[0, 1], n_bins=15) == pytest.approx(0.475)
    assert metrics.ece(probs=convert([[0.6, 0.4], [0.55, 0.45]]), labels=[0, 1]) == pytest.approx(0.075)
    assert metrics.sce(probs=convert([[0.7, 0.3], [0.65, 0.35]]), labels=[0, 1]) == pytest.approx(0.325)


def test_classes_that_never_occur():
    assert metrics.ece(probs=[[0.9, 0.1], [0.8, 0.2]], labels=[0, 0]) == pytest.approx(0.15)


def test_a_label_without_positives_is_left_out_and_counted():
    summary = metrics.summary(logits=[[-1.0, 1], [0, 1], [1, 1]], labels=[[1, 0], [0, 0], [1, 0]])
    assert (summary["mean_average_precision"], summary["classes_without_positives"]) == (pytest.approx(5 / 6), 1)


def test_large_logits_keep_their_ranking():
    assert metrics.mean_average_precision(logits=torch.tensor([[50.0], [40.0]]), labels=[1, 0]) == 1


@pytest.mark.parametrize("multi_label", [False, True])
def test_ignored_rows_are_left_out(multi_label):
    logits, labels, counts = long_tailed_logits()
    labels = (torch.rand(logits.shape) < 0.3).long() if multi_label else labels
    expected = metrics.summary(logits=logits[50:], labels=labels[50:], class_counts=counts)
    labels[:50], logits[0] = -100, torch.nan
    assert metrics.summary(logits=logits, labels=labels, class_counts=counts) == pytest.approx(expected)


def test_a_masked_class_has_probability_zero():
    logits, labels, _ = long_tailed_logits()
    logits[labels != 3, 3] = -torch.inf
    expected = metrics.summary(probs=logits.softmax(1), labels=labels)
    assert metrics.summary(logits=logits, labels=labels) == pytest.approx(expected, rel=1e-4)
    assert list(expected)[:1] == ["accuracy"] and set(SCALARS) <= set(expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_low_precision_gives_the_float32_result(dtype):
    logits, labels, _ = long_tailed_logits()
    rows = {"logits": logits.to(dtype).float(), "labels": labels}
    expected = [getattr(metrics, name)(**rows) for name in SCALARS]
    with torch.autocast("cpu"):
        assert [getattr(metrics, name)(logits=logits.to(dtype), labels=labels) for name in SCALARS] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"probs": [[2.0, -1.0]], "labels": [0]}, r"probs holds -1.*logits="),
        ({"probs": [[0.2, 0.2]], "labels": [0]}, "sums to 0.4"),
        ({"probs": [[np.nan, 1]], "labels": [0]}, "probs holds NaN"),
        ({"logits": [[0, 1], [0, np.nan]], "labels": [0, 0]}, "logits holds NaN in row 1"),
        ({"logits": [[np.inf, 1]], "labels": [0]}, "logits holds inf"),
        ({"logits": [[0.0, 1]], "labels": [2]}, "labels holds 2.*0 to 1"),
        ({"logits": [[0.0, 1]], "labels": [0.5]}, "labels holds 0.5"),
        ({"logits": [[0.0, 1]], "labels": [[0, 2]]}, "labels holds 2"),
        ({"logits": [[0.0, 1]], "labels": [0, 1]}, r"labels has shape \(2,\) but logits has 1 rows"),
        ({"logits": [], "labels": []}, "logits has no rows"),
        ({"logits": [[0.0, 1]], "labels": [-100]}, "no rows are left"),
        ({"logits": [[0.0, 1], [1]], "labels": [0, 0]}, "different lengths"),
        ({"labels": [0]}, "exactly one of logits= and probs="),
        ({"logits": [[0.0, 1]], "labels": [0], "n_bins": 10**9}, "n_bins is 1000000000"),
    ],
)
def test_wrong_input_is_named(arguments, message):
    for function in (metrics.ece, metrics.tace, metrics.summary):
        with pytest.raises(ValueError, match=message):
            function(**arguments)


@given(st.booleans().flatmap(lambda multi_label: problems(multi_label, ties=multi_label)))
def test_a_weighted_summary_is_the_summary_of_the_resample(problem):
    logits, labels = problem
    drawn, counts = (
        np.random.default_rng(0).integers(len(labels), size=len(labels)),
        5 * 2 ** np.arange(logits.shape[1]),
    )
    weights = Weights(len(labels), torch.tensor(np.bincount(drawn, minlength=len(labels)))[:, None].float())
    weighted = defined_values(summarise(checked_scores(logits, None, labels), Options(counts), weights))
    resampled = metrics.summary(logits=logits[drawn], labels=labels[drawn], class_counts=counts)
    del weighted["tace"], resampled["tace"]  # its ranges stay those of the original rows
    assert weighted == pytest.approx(resampled, abs=1e-4)


def test_intervals_have_the_binomial_width_and_pairing_narrows_them():
    logits, labels, _ = long_tailed_logits(2000)
    value, low, high = metrics.intervals(logits=logits, labels=labels, resamples=1000)["accuracy"]
    assert high - low == pytest.approx(2 * 1.96 * (value * (1 - value) / 2000) ** 0.5, rel=0.12)
    comparison = metrics.compare(before_logits=logits, after_logits=logits / 1.01, labels=labels)
    assert comparison == metrics.compare(before_logits=logits, after_logits=logits / 1.01, labels=labels)
    assert comparison.difference["accuracy"] == pytest.approx((0, 0, 0), abs=3 / 2000)
    assert comparison.difference["nll"].low > 0
    assert comparison.after["nll"].high > comparison.before["nll"].low


@given(problems(multi_label=True), st.sampled_from([-100, -1, np.nan]), st.booleans())
def test_unlabelled_entries_are_left_out_one_by_one(problem, blank, as_logits):
    logits, labels = problem
    known = np.random.default_rng(0).random(labels.shape) < 0.7
    known[:2], labels[:2] = True, [[0], [1]]
    probs = expit(logits)
    rows = {"logits": logits} if as_logits else {"probs": probs}
    rows["labels"] = np.where(known, labels, blank)
    summary, columns = (
        metrics.summary(**rows),
        [(p[k], y[k]) for p, y, k in zip(probs.T, labels.T, known.T, strict=True)],
    )
    assert {
        name: summary[name] for name in ("nll", "brier", "sce", "mean_average_precision", "ece", "accuracy", "micro_f1")
    } == pytest.approx(
        {
            "nll": sum(-np.log(np.where(y, p, 1 - p)).mean() for p, y in columns),
            "brier": sum(((p - y) ** 2).mean() for p, y in columns),
            "sce": np.mean([definitions.binned(p, y, 10) for p, y in columns]),
            "mean_average_precision": np.mean([sk.average_precision_score(y, p) for p, y in columns]),
            "ece": definitions.binned(probs[known], labels[known], 10),
            "accuracy": ((probs >= 0.5) == labels)[known].mean(),
            "micro_f1": sk.f1_score(labels[known], probs[known] >= 0.5),
        },
        rel=1e-5,
    )
    assert metrics.reliability(**rows).count.sum() == known.sum()


def test_one_hot_and_column_labels_are_single_label():
    logits, labels, _ = long_tailed_logits()
    expected = metrics.summary(logits=logits, labels=labels)
    for form in (labels[:, None], torch.eye(8)[labels]):
        assert metrics.summary(logits=logits, labels=form) == expected
        assert metrics.accuracy(probs=logits.softmax(1), labels=form) == expected["accuracy"]
    assert "micro_f1" in metrics.summary(logits=logits, labels=torch.eye(8)[labels], multi_label=True)
    assert "micro_f1" in metrics.summary(probs=logits.sigmoid(), labels=torch.eye(8)[labels])


def test_a_tie_goes_to_the_first_class_in_large_inputs_too():
    logits, labels = torch.randint(3, (3000, 30)).float(), torch.randint(30, [3000])
    logits[::2, 7], labels[::3] = 9, 7
    confidence, right = logits.softmax(1).amax(1), logits.argmax(1) == labels
    expected = float((confidence.double() - right.double()).mean().abs())
    assert metrics.ece(logits=logits, labels=labels, n_bins=1) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("lowest", [0.0, 1e-42, -1e-42, 3.0, -3e38, 3e38])
def test_scores_just_below_the_lowest_positive_stay_below_it(lowest):
    lowest, labels = np.float32(lowest), np.zeros((600, 2), int)
    logits = np.full((600, 2), np.nextafter(lowest, np.float32(-np.inf)))
    logits[:3], logits[3:300], labels[1] = lowest, -np.inf, 1
    rows = {"logits": logits, "labels": labels, "multi_label": True}
    assert metrics.mean_average_precision(**rows) == pytest.approx(1 / 3)
    assert metrics.auroc(**rows) == pytest.approx(598 / 599)
