import csv
import re
import shutil
import signal
import subprocess
import sys

import pandas as pd
import pytest
import torch
from PIL import Image
from support.commands import cda, environment, python, refusal, reported
from support.data import swatch_split, write_swatches, write_tagged
from support.models import palette, save_colour_model, save_palette_model

from cda_plugin.models import predict

COLOURS, NAMES = (palette(4) + 1.5) / 4, ["=cmd()", "b", 'c, "d"', "猫"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predict")
    model, data = (
        save_palette_model(folder / "raw", COLOURS, NAMES),
        write_swatches(folder / "data", COLOURS, NAMES, val=100, test=9),
    )
    reported("calibrate", folder / "out", "--model", model, "--dataset", data, "--precision", 0.8)
    shutil.copytree(data / "test", folder / "images")
    (folder / "images/b/003.png").write_bytes(b"not a picture")
    (folder / "images/photo.heic").write_bytes(b"")
    return folder


def by_the_card(model, image):
    names = {"image": image}
    for block in re.findall(r"```python\n(.*?)```", (model / "README.md").read_text(encoding="utf-8"), re.DOTALL):
        exec(block.replace("path/to/model", model.as_posix()), names)
    return names


def predicted(output, model, images, *more):
    result = cda("predict", "--model", model, "--images", images, "--output", output, *more)
    assert result.exit_code == 0, result.stderr
    if output.suffix == ".parquet":
        return pd.read_parquet(output)
    with output.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_table_is_what_the_cards_lines_give(folder, tmp_path):
    table = predicted(tmp_path / "answers.parquet", folder / "out/model", folder / "images")
    assert list(table) == ["file", "label", "probability", "accepted", "shortlist", "error"]
    assert table.file[table.error.notna()].tolist() == ["b/003.png", "photo.heic"]
    assert str(folder) not in "".join(table.error.dropna())
    table = table[table.error.isna()]
    stock = by_the_card(folder / "out/model", [Image.open(folder / "images" / file) for file in table.file])
    best = stock["probabilities"].detach().max(1)
    assert table.label.tolist() == [NAMES[index] for index in best.indices]
    assert table.probability.tolist() == pytest.approx(best.values.tolist(), abs=1e-5)
    assert table.accepted.tolist() == stock["accepted"].tolist()
    assert 0 < table.accepted.sum() < len(table) == 35
    assert list(map(set, table.shortlist)) == [{NAMES[i] for i in row.nonzero()} for row in stock["shortlist"]]


def test_names_stay_text_and_two_processes_write_the_same_file(folder, tmp_path):
    rows = predicted(tmp_path / "one.csv", folder / "out/model", folder / "images", "--batch-size", 5)
    assert {row["label"] for row in rows} == {"'=cmd()", *NAMES[1:], ""}
    assert not any(cell.startswith("=") for row in rows for cell in row.values())
    arguments = ["--model", folder / "out/model", "--images", folder / "images", "--batch-size", 5]
    python("-m", "cda_plugin", "predict", *arguments, "--output", tmp_path / "two.csv", processes=2)
    pd.testing.assert_frame_equal(*(pd.read_csv(tmp_path / name) for name in ("one.csv", "two.csv")), atol=1e-6)


def test_a_data_set_one_image_and_an_uncalibrated_model(folder, tmp_path):
    swatch_split(palette(4), NAMES, 2).save_to_disk(tmp_path / "set")
    rows = predicted(tmp_path / "set.csv", save_palette_model(tmp_path / "raw", palette(4), "abcd"), tmp_path / "set")
    assert [(row["label"], row["accepted"]) for row in rows] == [(name, "") for name in "aabbccdd"]
    assert [row["file"] for row in predicted(tmp_path / "one.csv", folder / "raw", folder / "images/b/000.png")] == [
        "000.png"
    ]


def test_tags_are_those_of_the_cards_lines(tmp_path):
    model, data = save_colour_model(tmp_path / "raw", ["cat", "dog", "eel"]), write_tagged(tmp_path / "data")
    reported("calibrate", tmp_path / "out", "--model", model, "--dataset", data)
    import datasets

    table = predicted(tmp_path / "tags.parquet", tmp_path / "out/model", data)
    for image, tags in list(zip(datasets.load_from_disk(data)["test"]["image"], table.label, strict=True))[:8]:
        stock = by_the_card(tmp_path / "out/model", image)["tags"][0]
        assert set(tags) == {name for name, on in zip(["cat", "dog", "eel"], stock, strict=True) if on}
    assert len({frozenset(tags) for tags in table.label}) > 2


def test_an_operating_point_decides_a_two_class_answer(tmp_path):
    from support.models import palette_model, palette_processor

    import cda_plugin

    rule = cda_plugin.fit_tag_thresholds(probs=torch.tensor([[1.0, 0]] * 20), labels=[1] * 20, sensitivity=0.9)
    calibration = cda_plugin.Calibration([1.0, 1.0]).with_rules(rule)
    wrapper = cda_plugin.CDATemperatureWrapper(
        palette_model(palette(2), "ab"), calibration=calibration, image_processor=palette_processor()
    )
    wrapper.save_pretrained(tmp_path / "model")
    images = write_swatches(tmp_path / "images", palette(2), "ab", test=2)
    assert [row["label"] for row in predicted(tmp_path / "a.csv", tmp_path / "model", images)] == ["b"] * 4


def test_nothing_is_overwritten_or_left_half_written(folder, tmp_path):
    arguments = ["--model", folder / "out/model", "--images", folder / "images"]
    assert "neither .csv nor .parquet" in refusal("predict", tmp_path / "a.xlsx", *arguments)
    killed = (
        "import os, signal; from cda_plugin import cli; from cda_plugin.workflows import prediction as p; "
        "rows, calls = p._rows, []; "
        "p._rows = lambda *a: os.kill(os.getpid(), signal.SIGKILL) if calls.append(0) or calls[5:] else rows(*a); "
        "cli.main()"
    )
    command = [sys.executable, "-c", killed, "predict", *arguments, "--batch-size", "2", "--output", tmp_path / "a.csv"]
    assert subprocess.run(command, env=environment(), check=False).returncode == -signal.SIGKILL
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "a.csv").write_text("mine")
    assert "exists" in cda("predict", *arguments, "--output", tmp_path / "a.csv").stderr
    assert (tmp_path / "a.csv").read_text() == "mine"


@pytest.mark.parametrize("limit", [0, 0.5])
def test_an_output_that_is_not_finite_is_an_error_of_its_row_and_no_answer(folder, tmp_path, monkeypatch, limit):
    images = folder / "data/test"
    clean, usual = predicted(tmp_path / "clean.parquet", folder / "out/model", images), predict.logits_for

    def overflowing(model, inputs):
        red = (inputs if isinstance(inputs, torch.Tensor) else inputs["pixel_values"])[:, 0, 0, :1]
        return usual(model, inputs).masked_fill(red >= limit, torch.inf)

    monkeypatch.setattr(predict, "logits_for", overflowing)
    table = predicted(tmp_path / "broken.parquet", folder / "out/model", images)
    broken = table.error.notna()
    assert broken.tolist() == [Image.open(images / file).getpixel((0, 0))[0] >= 255 * limit for file in table.file]
    assert broken.any() and broken.all() == (limit == 0)
    assert table.label[broken].isna().all()
    assert table.label[~broken].tolist() == clean.label[~broken].tolist()
