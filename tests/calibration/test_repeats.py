"""Rows that repeat one another are no new evidence, wherever rows are fitted on or held out."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.commands import reported
from support.data import calibrated_logits, entangled_logits, long_tailed_logits
from torch.testing import assert_close

import cda_plugin as cda
from cda_plugin._core.checks import checked_scores
from cda_plugin.calibration.repeats import find_groups
from cda_plugin.training.solver import solve_head

pytestmark = pytest.mark.filterwarnings("ignore::cda_plugin.CalibrationWarning")


def bursts(logits, labels, frames=6, noise=0.3):
    """Each row several times, with noise that is this share of the logits' own."""
    rows = torch.arange(len(labels)).repeat(frames)
    return logits[rows] + noise * 2 * torch.randn(len(rows), logits.shape[1]), labels[rows]


def groups_of(logits, labels):
    return find_groups(checked_scores(logits, None, labels, labels.ndim == 2))


@pytest.mark.parametrize(("classes", "multi_label"), [(3, False), (7, False), (40, False), (12, True)])
def test_copies_give_the_fit_of_the_rows_alone(classes, multi_label):
    logits, labels, _ = entangled_logits(8 * classes + 40, classes, multi_label=multi_label)
    prior = torch.full([classes], 0.1)
    once = cda.fit_calibration(logits, labels, None, "auto", prior, multi_label)
    with pytest.warns(cda.CalibrationWarning, match=f"{5 * len(labels):,} of the {6 * len(labels):,} calibration rows"):
        copied = cda.fit_calibration(*bursts(logits, labels, noise=0), None, "auto", prior, multi_label)
    assert_close(copied.probabilities(logits), once.probabilities(logits), atol=1e-4, rtol=0)


@pytest.mark.parametrize("noise", [0.1, 0.6])
def test_whole_bursts_serve_as_well_as_their_first_frames(noise):
    logits, labels = bursts(*calibrated_logits(400, 50), noise=noise)
    test_logits, test_labels = bursts(*calibrated_logits(6000, 50, seed=1), 1, noise)
    fits = (cda.fit_calibration(logits[:rows], labels[:rows], target_prior="uniform") for rows in (None, 400))
    whole, first = (cda.metrics.nll(logits=each(test_logits), labels=test_labels) for each in fits)
    assert whole < 1.02 * first


@pytest.mark.parametrize(
    ("classes", "images", "frames", "noise"),
    [(100, 200, 4, 0.05), (10, 600, 4, 0.05), (6, 60, 8, 0.05), (5, 600, 3, 0.01), (10, 300, 5, 1e-6)],
    ids=["too few bursts to whiten by", "too many to move a mean", "few classes", "crowded", "last digits"],
)
def test_near_frames_are_grouped(classes, images, frames, noise):
    labels = torch.arange(images) % classes
    logits, labels = bursts(2 * torch.randn(images, classes) + 4 * torch.eye(classes)[labels], labels, frames, noise)
    groups = groups_of(logits, labels).view(frames, images)
    assert (groups == groups[0]).double().mean() > 0.9
    assert len(groups.unique()) > 0.9 * images
    test_logits, test_labels = calibrated_logits(6000, classes, seed=1)
    ours, best = (
        cda.metrics.nll(logits=each, labels=test_labels)
        for each in (cda.fit_calibration(logits, labels, target_prior="uniform")(test_logits), test_logits)
    )
    assert ours < 1.15 * best


def test_copies_do_not_make_an_unseen_tag_rarer():
    logits, labels, _ = entangled_logits(200, multi_label=True)
    labels[:, 3] = 0
    once, copied = (cda.fit_calibration(*bursts(logits, labels, n, 0), multi_label=True) for n in (1, 6))
    assert_close(copied(logits), once(logits), atol=1e-4, rtol=0)


def test_an_oversampled_tail_is_still_the_default_prior():
    logits, labels = calibrated_logits(600, 20, prior=torch.logspace(0, -1, 20))
    rows = torch.cat([(labels == each).nonzero()[:, 0].repeat(100)[:100] for each in range(20)])
    calibration = cda.fit_calibration(logits[rows], labels[rows])
    assert_close(calibration.prior.float(), torch.full([20], 0.05), atol=1e-3, rtol=0)
    logits, labels = calibrated_logits(6000, 20, seed=1)
    ours, best = (cda.metrics.nll(logits=each, labels=labels) for each in (calibration(logits), logits))
    assert ours < 1.04 * best


@given(st.integers(20, 1500), st.integers(1, 120), st.floats(0.5, 4), st.sampled_from(["float32", "bfloat16"]))
def test_unrelated_rows_are_left_alone(rows, classes, separation, dtype):
    logits, labels = calibrated_logits(rows, classes + 1, separation, seed=rows)
    assert torch.equal(groups_of(logits.to(getattr(torch, dtype)), labels), torch.arange(rows))


@pytest.mark.parametrize("decimals", [1, 2, 4])
@pytest.mark.parametrize("classes", [2, 3, 10])
def test_rounded_probabilities_tie_without_being_copies(classes, decimals):
    logits, labels = calibrated_logits(2000, classes, 4)
    rounded = logits.softmax(1).round(decimals=decimals).clamp(min=1e-6).log()
    assert len(rounded.unique(dim=0)) < 1700
    assert torch.equal(groups_of(rounded, labels), torch.arange(2000))


def test_copies_are_found_in_log_probabilities_whose_highest_ties_at_zero():
    logits, labels = bursts(*calibrated_logits(100, 3, 6), frames=2, noise=0)
    assert torch.equal(groups_of(logits.log_softmax(1), labels), torch.arange(200) % 100)


@pytest.mark.parametrize("classes", [4, 30])
def test_a_stock_answer_for_many_classes_is_no_copy(classes):
    logits, labels = calibrated_logits(1500, classes)
    logits[:300] = logits[0].clone()
    assert torch.equal(groups_of(logits, labels), torch.arange(1500))


@pytest.mark.parametrize("classes", [4, 30])
def test_unlabelled_rows_and_masked_classes_join_no_group(classes):
    logits, labels = bursts(*calibrated_logits(200, classes), frames=3, noise=0)
    labels[:50], logits[:, -1] = -100, logits[:, -1].where(labels == classes - 1, -torch.inf)
    rows = torch.arange(600)
    assert torch.equal(
        groups_of(logits, labels), torch.where(rows % 200 < 50, 200 + rows % 200, rows % 200).minimum(rows)
    )


def test_cross_fitted_scores_are_not_flattered_by_a_twin():
    logits, labels = bursts(*calibrated_logits(400, 50))
    unseen, best = (
        cda.metrics.nll(logits=each, labels=labels) for each in (cda.cross_fit(logits, labels, None, "vector"), logits)
    )
    assert unseen > best


def test_a_solved_heads_out_of_fold_logits_are_not_either():
    features, labels = bursts(torch.randn(210, 100), torch.arange(210) % 10, noise=0.1)
    _, rows, logits = solve_head(features, labels, 10)
    assert cda.metrics.accuracy(logits=logits, labels=labels[rows]) < 0.2


def calibrated(folder, logits, labels, *options):
    folder.mkdir()
    np.savez(folder / "rows.npz", logits=logits, labels=labels)
    return reported("calibrate", folder / "out", "--predictions", folder / "rows.npz", *options)


def test_the_command_halves_by_group_and_says_that_scored_rows_repeat(tmp_path):
    report = calibrated(tmp_path / "copies", *bursts(*long_tailed_logits(300, 20)[:2], noise=0))
    saved = np.load(tmp_path / "copies/out/predictions.npz")
    fitted, scored = (set(saved[name][:, 0].tolist()) for name in saved if name.endswith("logits"))
    assert not fitted & scored
    assert any(f"about {len(scored)} images" in warning for warning in report["warnings"])


@pytest.mark.parametrize("command", ["calibrate", "evaluate"])
def test_frames_of_a_few_mistakes_are_no_sign_of_swapped_classes(command, tmp_path):
    logits, labels = calibrated_logits(60, 20, 3)
    logits, labels = logits[labels > 1], labels[labels > 1]
    mistaken = torch.cat([logits, 9 * torch.eye(20)[[1, 1, 0, 0]] + torch.randn(4, 20)])
    logits, labels = bursts(mistaken, torch.cat([labels, torch.tensor([0, 0, 1, 1])]), frames=20, noise=0)
    np.savez(tmp_path / "rows.npz", logits=logits, labels=labels)
    report = reported(command, tmp_path / "out", "--predictions", tmp_path / "rows.npz")
    assert not any("another matching" in warning for warning in report["warnings"])


def test_copies_earn_no_acceptance(tmp_path):
    """Thirty right answers cannot show a precision of 95%, however often they are shown."""
    logits, labels = calibrated_logits(30, 5, 6)
    calibrated(tmp_path / "copies", *bursts(logits, labels, frames=10, noise=0), "--cross-fit")
    assert cda.Calibration.load(tmp_path / "copies/out").rules["acceptance"].thresholds.isinf().all()


@pytest.mark.parametrize("multi_label", [False, True])
def test_copies_give_the_intervals_of_the_rows_alone(multi_label, tmp_path):
    logits, labels, _ = entangled_logits(200, 12, multi_label=multi_label)
    labels[:3] = -100
    reports = []
    for frames in (1, 8):
        np.savez(tmp_path / "rows.npz", logits=logits.repeat(frames, 1), labels=torch.cat([labels] * frames))
        reports.append(reported("evaluate", tmp_path / str(frames), "--predictions", tmp_path / "rows.npz"))
    alone, copied = reports
    for key in ("accuracy", "nll"):
        assert copied["intervals"]["before"][key] == pytest.approx(alone["intervals"]["before"][key], rel=1e-3)
    assert copied["if_calibrated"]["before"]["sce"] == pytest.approx(alone["if_calibrated"]["before"]["sce"], rel=0.1)
    gaps = ({row["id"]: row["gap_high"] for row in report["per_class"]} for report in reports)
    assert next(gaps) == pytest.approx(next(gaps), abs=1e-5)
