"""Splits that share images, or differ in their classes."""

import shutil

import pytest
from support.commands import reported
from support.data import write_swatches
from support.models import palette, save_palette_model

from cda_plugin import CalibrationWarning

COLOURS, NAMES = (palette(3) + 1) / 3, ["cat", "dog", "eel"]


@pytest.fixture
def data(tmp_path):
    return write_swatches(tmp_path / "data", COLOURS, NAMES, train=20, val=10, test=10)


@pytest.fixture
def run(tmp_path, data):
    model = save_palette_model(tmp_path / "base", COLOURS, NAMES)

    def report_of(command, *more, output="out"):
        recipe = ["pretrained", "image_size=null"] * (command == "train")
        return reported(command, tmp_path / output, *recipe, "--model", model, "--dataset", data, *more)

    return report_of


def figures(report):
    return {side: report[side] and (report[side]["accuracy"], report[side]["nll"]) for side in ("before", "after")}


def replace_by_copy(data, source, target):
    shutil.rmtree(data / target)
    shutil.copytree(data / source, data / target)


@pytest.mark.parametrize(
    ("command", "source", "target", "role"),
    [
        ("calibrate", "val", "test", "calibration"),
        ("calibrate", "train", "val", "training"),
        ("evaluate", "train", "test", "training"),
        ("train", "val", "test", "calibration"),
        ("train", "train", "test", "training"),
        ("train", "train", "val", "training"),
    ],
)
def test_images_in_two_splits_are_counted_and_change_no_figure(data, run, command, source, target, role):
    clean = run(command, output="clean")
    for name in NAMES:
        shutil.copy(data / source / name / "000.png", data / target / name / "copy.png")
    report = run(command)
    said = " ".join(report["warnings"])
    assert f"3 of the 33 images of the split '{target}' are also {role} images" in said
    assert said.count("are also") == 1
    assert figures(report) == {side: pytest.approx(each, abs=1e-4) for side, each in figures(clean).items()}


@pytest.mark.parametrize("command", ["calibrate", "train"])
@pytest.mark.parametrize(("source", "target"), [("val", "test"), ("train", "val"), ("train", "test")])
def test_a_split_that_is_a_copy_of_another_is_as_good_as_none(data, run, command, source, target):
    replace_by_copy(data, source, target)
    report = run(command)
    shutil.rmtree(data / target)
    clean = run(command, output="clean")
    assert figures(report) == {side: pytest.approx(each, abs=1e-4) for side, each in figures(clean).items()}


def test_one_folder_copied_for_every_split_runs_with_a_warning_at_the_start_and_in_the_report(data, run):
    for target in ("val", "test"):
        replace_by_copy(data, "train", target)
    with pytest.warns(CalibrationWarning, match="No other image is held out"):
        assert "Do not trust the report" in " ".join(run("train")["warnings"])


def test_a_training_split_that_is_named_as_held_out_is_not_its_own_copy(run):
    assert "are also" not in " ".join(run("calibrate", "--calibration-split", "train")["warnings"])


def test_a_class_that_the_splits_spell_differently_is_named(data, run):
    (data / "test/cat").rename(data / "test/cats")
    assert "held-out images of 'cats' but no training images" in " ".join(run("train")["warnings"])
