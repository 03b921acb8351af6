"""A DataFrame's columns decide which class is which, in every function that takes scores."""

import evaluate
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score
from support.data import entangled_logits
from torch.testing import assert_close

import cda_plugin as cda

NAMES = ["owl", "cat", "jay", "ant", "gnu", "bee", "koi", "dog", "hen", "eel", "ibis", "fox"]
COUNTS = pd.Series(range(240, 0, -20), NAMES)
orders = st.permutations(NAMES)


def frame(values, order=NAMES, prefix=""):
    return pd.DataFrame(values.numpy(), columns=NAMES)[order].add_prefix(prefix)


def rows(multi_label=False):
    return entangled_logits(600, multi_label=multi_label)[:2]


@settings(max_examples=6)
@given(orders, orders, orders, st.booleans())
def test_a_fit_and_its_calibration_go_by_column_names(fitted, labelled, later, multi_label):
    logits, labels = rows(multi_label)
    hot = labels if multi_label else torch.eye(12)[labels]
    options = {"method": "per-class", "multi_label": multi_label}
    expected = cda.fit_calibration(logits, labels, COUNTS.tolist(), **options).probabilities(logits)
    found = cda.fit_calibration(frame(logits, fitted), frame(hot, labelled, "label_"), COUNTS.sort_index(), **options)
    assert found.class_names == fitted
    expected = expected[:, [NAMES.index(name) for name in fitted]]
    assert_close(
        found.probabilities(frame(logits, later, "logit_").rename(columns=str.upper)), expected, atol=5e-3, rtol=0
    )
    assert_close(found.probabilities(frame(logits, later).iloc[3]), expected[3], atol=5e-3, rtol=0)


def test_class_names_set_the_order_and_the_shift_estimate_keeps_it():
    logits, labels = rows()
    calibration = cda.fit_calibration(frame(logits, sorted(NAMES)), labels, class_names=NAMES)
    assert_close(calibration(logits), cda.fit_calibration(logits, labels)(logits))
    few = logits[labels < 3]
    assert_close(cda.estimate_prior(calibration, frame(few, sorted(NAMES))), cda.estimate_prior(calibration, few))


def test_numbered_columns_are_class_ids():
    logits, labels = rows()
    backwards = pd.DataFrame(logits.numpy()).iloc[:, ::-1]
    assert cda.metrics.accuracy(logits=backwards, labels=labels) == accuracy_score(labels, logits.argmax(1))


def test_columns_that_name_other_things_go_by_position_unless_some_are_misplaced():
    logits, labels = rows()
    calibration = cda.fit_calibration(frame(logits), labels, method="vector")
    assert_close(calibration(frame(logits).set_axis(list("abcdefghijkl"), axis=1)), calibration(logits))
    with pytest.raises(cda.InputError, match="logits has the columns 'ant', 'bee'"):
        calibration(frame(logits, sorted(NAMES)).rename(columns={"owl": "other"}))


@pytest.mark.parametrize("form", [list, pd.Series, pd.Categorical, pd.DataFrame, pd.get_dummies])
def test_metrics_take_labels_counts_and_priors_by_name(form):
    logits, labels = rows()
    found = cda.metrics.summary(
        logits=frame(logits),
        labels=form([NAMES[each] for each in labels]),
        class_counts=COUNTS.sort_index(),
        target_prior=COUNTS.sort_index(),
    )
    counts = COUNTS.tolist()
    assert found == pytest.approx(
        cda.metrics.summary(logits=logits, labels=labels, class_counts=counts, target_prior=counts)
    )


def test_tags_and_their_thresholds_go_by_name():
    logits, tags = rows(multi_label=True)
    cuts, probs = COUNTS / 300, logits.sigmoid()
    expected = f1_score(tags, probs.numpy() >= cuts.to_numpy(), average="micro")
    listed = [[name for name, present in zip(NAMES, row, strict=True) if present] for row in tags]
    for labels in (frame(tags, sorted(NAMES)), listed):
        found = cda.metrics.f1(probs=frame(probs), labels=labels, threshold=cuts.sort_index(), average="micro")
        assert found == pytest.approx(expected)
    module = evaluate.load(cda.metrics.path("brier"))
    found = module.compute(predictions=frame(probs), references=frame(tags, sorted(NAMES)))
    assert found["brier"] == pytest.approx(float((probs - tags).square().sum(1).mean()))


def test_counted_tags_keep_their_columns_names():
    logits, tags = rows(multi_label=True)
    counts = cda.count_classes(frame(tags, sorted(NAMES)))
    calibration = cda.fit_calibration(frame(logits), tags, counts, "ts", multi_label=True)
    assert calibration.class_counts.tolist() == tags.sum(0).tolist()


@pytest.mark.filterwarnings("ignore::cda_plugin.CalibrationWarning")
@pytest.mark.parametrize("fit_rule", [cda.fit_shortlist, cda.fit_tag_thresholds])
def test_a_rule_goes_by_name_before_and_after_it_is_stored(fit_rule, tmp_path):
    multi_label = fit_rule is cda.fit_tag_thresholds
    logits, labels = rows(multi_label)
    named = frame(labels, sorted(NAMES)) if multi_label else pd.Series([NAMES[each] for each in labels])
    expected = fit_rule(logits=logits, labels=labels, target_prior=(COUNTS / 300).tolist())(logits=logits)
    rule = fit_rule(logits=frame(logits), labels=named, target_prior=(COUNTS / 300).sort_index())
    ours, other = (
        cda.fit_calibration(frame(logits, each), named, None, "ts", None, multi_label) for each in (NAMES, NAMES[::-1])
    )
    ours.with_rules(rule).save(tmp_path / "calibration.json")
    for each in (rule, cda.Calibration.load(tmp_path).rules[rule.name]):
        assert torch.equal(each(logits=frame(logits, sorted(NAMES))), expected)
    with pytest.raises(cda.InputError, match="fitted for other outputs"):
        other.with_rules(rule)


def test_nullable_columns_list_columns_and_a_missing_first_label_are_read():
    logits, labels = rows()
    names = pd.Series([None] + [NAMES[each] for each in labels[1:]])
    expected = accuracy_score(labels[1:], logits[1:].argmax(1))
    assert cda.metrics.accuracy(logits=frame(logits).convert_dtypes(), labels=names) == pytest.approx(expected)
    shuffled = pd.DataFrame({"logits": list(logits[1:].numpy()), "label": labels[1:]}).sample(frac=1, random_state=0)
    assert cda.metrics.accuracy(logits=shuffled["logits"], labels=shuffled["label"]) == pytest.approx(expected)


def test_class_names_may_be_an_id2label_but_must_have_an_order():
    logits, labels = rows()
    id2label = {str(index): name for index, name in reversed(list(enumerate(NAMES)))}
    for names in (id2label, dict.fromkeys(NAMES).keys(), iter(NAMES)):
        assert cda.fit_calibration(logits, labels, method="ts", class_names=names).class_names == NAMES
    for names in (set(NAMES), {name: int(index) for index, name in id2label.items()}):
        with pytest.raises(cda.InputError, match="which name has which id"):
            cda.fit_calibration(logits, labels, class_names=names)


def test_a_rule_whose_names_are_typed_differently_must_have_the_calibrations_order():
    logits, labels = rows()
    calibration = cda.fit_calibration(frame(logits), labels, method="ts")
    same, other = (
        cda.fit_shortlist(logits=frame(logits).set_axis(names, axis=1).rename(columns=str.upper), labels=labels)
        for names in (NAMES, NAMES[::-1])
    )
    assert calibration.with_rules(same).rules["shortlist"].names == tuple(NAMES)
    with pytest.raises(cda.InputError, match="fitted for other outputs"):
        calibration.with_rules(other)


def test_counts_of_a_label_column_with_gaps_go_by_id():
    """Pandas stores such a column as floats."""
    logits, labels = rows()
    counts = pd.Series([None, *labels.tolist()]).value_counts()
    assert cda.fit_calibration(logits, labels, counts, "ts").class_counts.tolist() == labels.bincount().tolist()
    grades = pd.Series([7, 8, 9], [0.0, 0.5, 1.0])
    calibration = cda.fit_calibration(logits[:, :3], labels % 3, grades, "vector", class_names=[1.0, 0.5, 0.0])
    assert calibration.class_counts.tolist() == [9, 8, 7]
