"""What a report says, on models whose faults are known."""

import csv

import numpy as np
import pytest
import torch
from sklearn.metrics import accuracy_score, f1_score, precision_recall_fscore_support, precision_score
from support.commands import cda, reported
from support.data import calibrated_logits, flawed_logits, hard_tail_logits

from cda_plugin import Calibration
from cda_plugin.metrics import nll

TAIL = torch.logspace(0, -1.5, 10)


@pytest.fixture
def run(tmp_path):
    def command(name, logits, labels, *more, **arrays):
        np.savez(tmp_path / "in.npz", logits=logits, labels=labels, **arrays)
        output = tmp_path / f"out{len(list(tmp_path.iterdir()))}"
        return reported(name, output, "--predictions", tmp_path / "in.npz", *more) | {"folder": output}

    return command


def test_the_verdict_says_what_the_common_classes_lose(run, tmp_path):
    logits, labels, counts = flawed_logits("bias by size", 4000)
    report = run("calibrate", logits, labels, class_counts=counts)
    before, after = (f"{report[side]['accuracy_many']:.1%}" for side in ("before", "after"))
    assert report["verdict"]["Worse"][0] == f"Accuracy on the 17 common classes fell from {before} to {after}."
    assert any("rare classes rose" in sentence for sentence in report["verdict"]["Better"])
    terminal = cda("calibrate", "--predictions", tmp_path / "in.npz", "--output", tmp_path / "again").stdout
    assert terminal.index(report["verdict"]["Worse"][0]) < terminal.index("All metrics")


def test_a_calibrated_model_is_called_neither_better_nor_worse(run):
    verdict = run("calibrate", *calibrated_logits(1400, 10))["verdict"]
    assert verdict["Better"] == verdict["Worse"] == ["Nothing beyond luck."]
    assert [sentence[:33] for sentence in verdict["How far to trust it"]] == ["These rows show no miscalibration"]


def test_a_model_with_one_answer_is_named_first(run):
    labels = (np.arange(400) % 50 == 0).astype(int)
    report = run("evaluate", np.tile([4.0, 0], (400, 1)), labels, class_names=["healthy", "ill"])
    assert report["before"]["ece"] < 0.01
    assert "gives 'healthy' for every scored row" in report["notes"][0]


def test_a_named_prior_weighs_the_scored_rows_and_both_priors_stand(run):
    logits, labels = calibrated_logits(8000, 10, 1.5, TAIL)
    report = run("calibrate", logits + TAIL.log(), labels, "--target-prior", "uniform")
    assert report["after"]["nll"] < report["before"]["nll"]
    assert report["after"]["accuracy"] == pytest.approx(report["after"]["balanced_accuracy"])
    own, uniform = (report["priors"][mix]["after"] for mix in ("calibration", "uniform"))
    assert uniform["nll"] == pytest.approx(report["after"]["nll"], abs=1e-5)
    assert own["nll"] == pytest.approx(run("calibrate", logits + TAIL.log(), labels)["after"]["nll"], abs=5e-3)
    assert own["accuracy"] > uniform["accuracy"] > own["balanced_accuracy"]


def test_the_class_table_is_right_and_two_rows_do_not_top_it(run):
    logits, labels = calibrated_logits(3000, 12, prior=torch.tensor([1.0] * 11 + [0]))
    logits[:, 11], logits[:2, 11] = -20, 30
    logits[:, 4] += 2
    names = ["=1+1", *"bcdefghijkl"]
    report = run("evaluate", logits, labels, class_names=names, class_counts=np.arange(12) + 1)
    rows = sorted(report["per_class"], key=lambda row: row["id"])
    assert report["per_class"][0]["name"] == "e"
    assert rows[11]["gap"] == pytest.approx(1)
    precision, recall, _, support = precision_recall_fscore_support(labels, logits.argmax(1), zero_division=0)
    for key, expected in {
        "precision": precision,
        "recall": recall,
        "rows": support,
        "train_count": range(1, 13),
    }.items():
        assert [row[key] or 0 for row in rows] == pytest.approx(list(expected))
    assert rows[4]["confidence"] == pytest.approx(logits.softmax(1)[logits.argmax(1) == 4, 4].mean().item())
    assert "'e' (says" in report["verdict"]["How far to trust it"][1]
    with (report["folder"] / "per_class.csv").open(newline="") as file:
        written = list(csv.DictReader(file))
    assert [row["name"] for row in written] == [row["name"].replace("=", "'=") for row in report["per_class"]]
    assert float(written[0]["gap"]) == report["per_class"][0]["gap"]


def test_the_stored_rules_give_the_reported_decisions(run):
    logits, labels, counts = flawed_logits("bias by size", 6000, 10)
    report = run("calibrate", logits, labels, "--coverage", 0.8, "--precision", 0.9, class_counts=counts)
    calibration, saved = Calibration.load(report["folder"]), np.load(report["folder"] / "predictions.npz")
    scored, truth = calibration(saved["test_logits"]), torch.from_numpy(saved["test_labels"])
    listed, accepted = (calibration.rules[name](logits=scored) for name in ("shortlist", "acceptance"))
    shortlist, acceptance = report["decisions"]["shortlist"], report["decisions"]["acceptance"]
    assert shortlist["size"] == pytest.approx(listed.sum(1).double().mean())
    assert shortlist["row_coverage"] == pytest.approx(listed[range(len(truth)), truth].double().mean())
    assert shortlist["coverage"] == pytest.approx(0.8, abs=0.025)
    assert shortlist["groups"]["few"]["coverage"] > 0.75
    assert acceptance["precision"] == pytest.approx((scored.argmax(1) == truth)[accepted].double().mean())
    assert acceptance["precision"] > 0.89 > 0.2 < acceptance["accepted"]
    assert acceptance["curve"]["precision"][-1] == pytest.approx(report["after"]["accuracy"])


def test_accepted_answers_are_promised_and_scored_for_the_target_prior(run):
    logits, labels = hard_tail_logits(40_000, 10, 20)
    report = run("calibrate", logits, labels, "--target-prior", "uniform", "--precision", 0.9)
    calibration, saved = Calibration.load(report["folder"]), np.load(report["folder"] / "predictions.npz")

    def balanced_precision(logits, labels):
        accepted, weights = calibration.rules["acceptance"](logits=calibration(logits)), 1 / np.bincount(labels)[labels]
        return accuracy_score(labels, calibration(logits).argmax(1), sample_weight=weights * accepted.numpy())

    assert 0.9 < balanced_precision(*hard_tail_logits(100_000, 10, seed=1)) < 0.92
    scores = report["decisions"]["acceptance"]
    assert scores["precision"] == pytest.approx(balanced_precision(saved["test_logits"], saved["test_labels"]))
    assert scores["curve"]["precision"][-1] == pytest.approx(report["after"]["accuracy"])
    assert any("confidence, on data with the class mix that the probabilities" in note for note in report["notes"])


def test_an_alarm_has_its_precision_at_the_target_rate(run):
    labels = torch.arange(40_000) % 2
    logits = 3 * (torch.randn(40_000) + 3 * (labels - 0.5))[:, None]
    report = run("calibrate", logits, labels, "--target-prior", "0.95,0.05", "--precision", 0.8)
    calibration, saved = Calibration.load(report["folder"]), np.load(report["folder"] / "predictions.npz")
    truth = saved["test_labels"].ravel()
    flagged = calibration.rules["tags"](logits=calibration(saved["test_logits"]))[:, 0]
    precision = precision_score(truth, flagged, sample_weight=np.where(truth, 0.05, 0.95))
    assert precision == pytest.approx(0.8, abs=0.05)
    assert report["decisions"]["tags"]["micro_precision"] == pytest.approx(precision)


@pytest.mark.parametrize(("prior", "promises"), [("uniform", 2), ("1,1,1,1,1,1,1,0,0,0", 0)])
def test_promises_name_the_expected_classes_that_have_no_rows(run, prior, promises):
    logits, labels = hard_tail_logits(6000, 10, 3)
    report = run("calibrate", logits[labels < 7], labels[labels < 7], "--target-prior", prior, "--precision", 0.9)
    limits = [note.partition("without calibration rows")[2] for note in report["notes"] if " are set to " in note]
    assert sorted(limits) == [""] * (2 - promises) + [", of which there are 3."] * promises


def test_a_rule_that_accepts_nothing_says_once_how_many_rows_it_needs(run):
    labels = torch.arange(40) % 2
    report = run("calibrate", 9.0 * torch.eye(2)[labels], labels)
    (note,) = [note for note in report["notes"] if "is accepted" in note]
    assert "a precision of 95% with 90% confidence" in note
    assert "about 45 rows" in note
    table = (report["folder"] / "report.html").read_text().partition("Answers accepted unchecked")[2]
    assert "about 45 rows" in table.partition("</section>")[0]


def test_tags_are_scored_at_their_fitted_thresholds(run):
    truth = 1.5 * torch.randn(3000, 20) - 4
    report = run("calibrate", truth + 1, torch.bernoulli(truth.sigmoid()))
    calibration, saved = Calibration.load(report["folder"]), np.load(report["folder"] / "predictions.npz")
    tags = calibration.rules["tags"](logits=calibration(saved["test_logits"]))
    assert report["after"]["micro_f1"] == pytest.approx(f1_score(saved["test_labels"], tags, average="micro"))
    assert report["after"]["micro_f1"] > report["before"]["micro_f1"]
    assert not any("Accuracy" in sentence for sentences in report["verdict"].values() for sentence in sentences)


@pytest.mark.parametrize("multi_label", [False, True])
def test_cross_fit_uses_every_row_and_flatters_none(run, multi_label):
    labels = torch.rand(600, 60) < 0.05 if multi_label else torch.arange(600) % 60
    report = run("calibrate", torch.randn(600, 60), labels, "--cross-fit", "--method", "vector")
    calibration, saved = Calibration.load(report["folder"]), np.load(report["folder"] / "predictions.npz")
    assert [part["rows"] for part in report["splits"].values()] == [600, 600]
    assert calibration.label_counts.sum() == (labels.sum() if multi_label else 600)
    assert report["after"]["nll"] > nll(logits=calibration(saved["test_logits"]), labels=saved["test_labels"]) + 0.03


@pytest.mark.parametrize(("prior", "last"), [("uniform", "uniform"), ([1, 2, 3, 4], "given")])
def test_evaluate_shows_each_class_mix_once(run, tmp_path, prior, last):
    logits, labels = calibrated_logits(500, 4, 2.0, torch.logspace(0, -1, 4))
    (tmp_path / "prior.json").write_text(str(prior))
    target = prior if prior == "uniform" else tmp_path / "prior.json"
    report = run("evaluate", logits, labels, "--target-prior", target)
    assert set(report["priors"]) == {"scored", "uniform", last}
    assert report["priors"][last]["before"]["nll"] == pytest.approx(report["before"]["nll"])


def test_tags_are_scored_at_the_rates_that_they_are_meant_for(run):
    labels, rates = (torch.rand(6000, 3) < torch.tensor([0.3, 0.3, 0])).long(), torch.tensor([0.03, 0.1, 0.001])
    evidence = 2 * torch.randn(6000, 3) + 4 * labels - 2
    report = run("calibrate", evidence - torch.tensor([1, 1, 12]), labels, "--target-prior", "0.03,0.1,0.001")
    assert [sentence[:8] for sentence in report["verdict"]["Better"]] == ["BCE fell", "Micro F1", "ECE fell"]
    best = nll(
        logits=evidence[:, :2] + rates[:2].logit(), labels=labels[:, :2], multi_label=True, target_prior=rates[:2]
    )
    assert report["after"]["nll"] == pytest.approx(best, rel=0.06)
    assert report["priors"]["given"]["after"]["nll"] == pytest.approx(report["after"]["nll"], abs=1e-5)
    assert report["priors"]["calibration"]["after"]["ece"] < 0.015
    assert report["decisions"]["tags"]["micro_f1"] == pytest.approx(report["after"]["micro_f1"])
    assert all(abs(row["gap"]) < 0.1 and not row["beyond_luck"] for row in report["per_class"] if row["rows"])
    assert any(note.endswith("but for 1 that all of them have or lack.") for note in report["notes"])
