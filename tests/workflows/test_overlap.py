"""Splits that share images, or differ in their classes."""

import shutil

import pytest
from support.commands import reported
from support.data import write_swatches
from support.models import palette, save_palette_model

COLOURS, NAMES = (palette(3) + 1) / 3, ["cat", "dog", "eel"]


@pytest.fixture
def warnings_of(tmp_path):
    model = save_palette_model(tmp_path / "base", COLOURS, NAMES)
    write_swatches(tmp_path / "data", COLOURS, NAMES, train=20, val=10, test=10)

    def run(command):
        recipe = ["pretrained", "image_size=null"] * (command == "train")
        given = ["--model", model, "--dataset", tmp_path / "data"]
        return " ".join(reported(command, tmp_path / "out", *recipe, *given)["warnings"])

    return run


@pytest.mark.parametrize(
    ("command", "source", "target", "role"),
    [
        ("calibrate", "val", "test", "calibration"),
        ("train", "val", "test", "calibration"),
        ("train", "train", "test", "training"),
        ("train", "train", "val", "training"),
    ],
)
def test_images_in_two_splits_are_counted(tmp_path, warnings_of, command, source, target, role):
    for name in NAMES:
        shutil.copy(tmp_path / "data" / source / name / "000.png", tmp_path / "data" / target / name / "copy.png")
    said = warnings_of(command)
    assert f"3 of the 33 images of the split '{target}' are also {role} images" in said
    assert said.count("are also") == 1


def test_a_class_that_the_splits_spell_differently_is_named(tmp_path, warnings_of):
    (tmp_path / "data/test/cat").rename(tmp_path / "data/test/cats")
    assert "held-out images of 'cats' but no training images" in warnings_of("train")
