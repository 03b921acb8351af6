"""What a report says where the scored rows are not like the calibration rows."""

import numpy as np
import pytest
import torch
from huggingface_hub import ModelCard
from support.commands import reported
from support.data import calibrated_logits

TAIL, EVEN = torch.logspace(0, -1.5, 10), torch.ones(10)


@pytest.fixture
def calibrated(tmp_path):
    def run(fitted, scored, *more):
        arrays = dict(zip(("val_logits", "val_labels", "test_logits", "test_labels"), (*fitted, *scored), strict=True))
        np.savez(tmp_path / "in.npz", **arrays)
        return reported("calibrate", tmp_path / "out", "--predictions", tmp_path / "in.npz", *more)

    return run


def classes(rows, shares, seed):
    return calibrated_logits(rows, 10, 1.5, shares, seed)


def tags(rows, shares, seed):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.bernoulli(0.3 * shares.expand(rows, -1), generator=generator)
    return 2 * torch.randn(rows, 10, generator=generator) + 4 * labels - 2, labels


@pytest.mark.parametrize("draw", [classes, tags])
@pytest.mark.parametrize(
    ("fitted", "scored", "rows", "warns"),
    [(TAIL, EVEN, 600, True), (EVEN, TAIL, 600, True), (TAIL, TAIL, 600, False), (TAIL, TAIL, 60, False)],
)
def test_another_mix_is_named_first_and_luck_is_not(calibrated, draw, fitted, scored, rows, warns):
    report = calibrated(draw(rows, fitted, 0), draw(rows, scored, 1))
    assert ("another class mix" in report["notes"][0]) == warns


def test_a_target_prior_settles_it(calibrated):
    report = calibrated(classes(600, TAIL, 0), classes(600, TAIL.flip(0), 1), "--target-prior", "uniform")
    assert not report["warnings"]


@pytest.mark.parametrize(("absent_share", "warns"), [(1, True), (0.1, False), (0, False)])
def test_classes_of_the_target_prior_that_have_no_scored_row_are_owned_up_to(calibrated, absent_share, warns):
    logits, labels = classes(600, EVEN, 1)
    prior = ",".join(map(str, [1] * 7 + [absent_share] * 3))
    report = calibrated(classes(600, TAIL, 0), (logits[labels < 7], labels[labels < 7]), "--target-prior", prior)
    assert ("3 of the classes, which make up 30% of the target prior" in report["notes"][0]) == warns
    assert ("on the 7 of 10 classes that have rows" in str(report["verdict"])) == bool(report["warnings"]) == warns


def test_rows_that_are_uneven_by_luck_are_not_shown_beside_equal_classes(calibrated):
    fitted = classes(2000, EVEN, 0)
    assert fitted[1].bincount().max() > 1.15 * fitted[1].bincount().min()
    assert calibrated(fitted, classes(600, EVEN, 1))["priors"] == {}


@pytest.mark.parametrize(("prior", "title"), [(None, "Accuracy"), ("8,1,1", "Accuracy, weighed to the target prior")])
def test_the_cards_index_says_where_its_figures_are_weighed(image_folder, model_folder, tmp_path, prior, title):
    options = ["--model", model_folder, "--dataset", image_folder, *(["--target-prior", prior] if prior else [])]
    reported("calibrate", tmp_path / "out", *options)
    results = ModelCard.load(tmp_path / "out/model/README.md").data.eval_results
    assert {each.metric_type: each.metric_name for each in results}["accuracy"] == title
