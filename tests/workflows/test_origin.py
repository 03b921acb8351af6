"""Which weights made which logits, and which rows were fitted."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from support.commands import cda as command
from support.commands import refusal, reported
from support.data import write_swatches
from support.models import palette, palette_model, save_palette_model, stock_probabilities
from torch.testing import assert_close

import cda_plugin as cda

COLOURS, NAMES = palette(5), ["eel", "cat", "fox", "dog", "bee"]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A folder with a model, data of one held-out split, and what calibrating gave."""
    folder = tmp_path_factory.mktemp("first")
    save_palette_model(folder / "base", COLOURS, NAMES)
    write_swatches(folder / "data", (COLOURS + 0.5) / 2, NAMES, train=[30, 9, 5, 2, 1], test=41)
    return folder, reported("calibrate", folder / "out", "--model", folder / "base", "--dataset", folder / "data")


def stock_nll(model, data):
    files = sorted((data / "test").glob("*/*.png"))
    probabilities = stock_probabilities(model, [Image.open(file) for file in files])
    return -np.mean([probabilities[file.parent.name][row].log() for row, file in enumerate(files)])


def test_the_report_scores_the_export_on_rows_that_were_not_fitted(first, tmp_path):
    folder, report = first
    assert report["after"]["nll"] < 0.9 * report["before"]["nll"]
    saved = np.load(folder / "out/predictions.npz")
    assert saved["class_counts"].tolist() == [30, 9, 5, 2, 1]
    moved = shutil.copytree(folder / "data", tmp_path / "moved")
    again = reported("evaluate", tmp_path / "again", "--model", folder / "out", "--dataset", moved)
    assert again["before"] == pytest.approx(report["after"], abs=1e-5)
    assert "leaving out the 103 that the calibration was fitted on" in again["notes"][0]
    whole = {name: np.concatenate([saved[f"val_{name}"], saved[f"test_{name}"]]) for name in ("logits", "labels")}
    calibrated = cda.Calibration.load(folder / "out/model")(whole["logits"])
    assert stock_nll(folder / "out/model", moved) == pytest.approx(
        cda.metrics.nll(logits=calibrated, labels=whole["labels"]), abs=1e-5
    )


@pytest.mark.parametrize("source", ["--predictions=out/predictions.npz", "--dataset=data"])
def test_calibrating_an_export_replaces_its_calibration(first, source, tmp_path, monkeypatch):
    folder, report = first
    monkeypatch.chdir(folder)
    second = reported("calibrate", tmp_path / "out", "--model", "out/model", source)
    assert second["before"] == pytest.approx(report["before"])
    assert second["after"] == pytest.approx(report["after"])
    assert_close(*(load_file(each / "out/model/model.safetensors") for each in (folder, tmp_path)))


def test_logits_of_other_weights_stop(first, tmp_path):
    other = save_palette_model(tmp_path / "other", COLOURS * 1.01, NAMES)
    for name in ("calibrate", "evaluate"):
        message = refusal(name, tmp_path / "out", "--model", other, "--predictions", first[0] / "out/predictions.npz")
        assert "made by other weights" in message


def test_a_file_of_unknown_origin_goes_with_an_export_only_if_it_was_fitted_on_it(first, tmp_path):
    saved = np.load(first[0] / "out/predictions.npz")
    for name, logits in {
        "raw": saved["val_logits"],
        "calibrated": cda.Calibration.load(first[0] / "out/model")(saved["val_logits"]),
    }.items():
        pd.DataFrame(np.asarray(logits)).add_prefix("logit_").assign(label=saved["val_labels"]).to_csv(
            tmp_path / f"{name}.csv"
        )
    once = reported("calibrate", tmp_path / "once", "--model", first[0] / "base", "--predictions", tmp_path / "raw.csv")
    inputs = ["--model", tmp_path / "once", "--predictions"]
    assert reported("calibrate", tmp_path / "twice", *inputs, tmp_path / "raw.csv")["after"] == once["after"]
    assert reported("evaluate", tmp_path / "scored", *inputs, tmp_path / "raw.csv")["before"] == pytest.approx(
        once["after"]
    )
    assert "calibrated already" in refusal("calibrate", tmp_path / "no", *inputs, tmp_path / "calibrated.csv")


def test_loading_gives_back_the_very_weights(first):
    loaded = cda.CDATemperatureWrapper.from_pretrained(first[0] / "out")
    assert_close(loaded.model.state_dict(), palette_model(COLOURS).state_dict(), atol=0, rtol=0)
    assert loaded.calibration.class_names == NAMES


def test_an_export_that_was_trained_further_is_not_given_its_old_head(first, tmp_path):
    model = shutil.copytree(first[0] / "out/model", tmp_path / "model")
    weights = load_file(model / "model.safetensors")
    save_file(
        {name: weight + 0.05 * ("classifier" in name) for name, weight in weights.items()}, model / "model.safetensors"
    )
    with pytest.raises(cda.InputError, match=r"changed after the export.*remove calibration\.json"):
        cda.CDATemperatureWrapper.from_pretrained(model)


def test_a_plain_module_must_be_the_one_that_was_saved(tmp_path):
    module = torch.nn.Linear(4, 2)
    cda.CDATemperatureWrapper(module, calibration=cda.Calibration([1, 2])).save_pretrained(tmp_path)
    with pytest.raises(cda.InputError, match="other weights"):
        cda.CDATemperatureWrapper.from_pretrained(tmp_path, torch.nn.Linear(4, 2))


def test_a_calibration_in_another_class_order_is_not_attached(first):
    calibration = cda.Calibration.load(first[0] / "out/model")
    with pytest.raises(cda.InputError, match="are in the order"):
        cda.CDATemperatureWrapper(palette_model(COLOURS, sorted(NAMES)), calibration=calibration)


def test_probabilities_are_not_taken_for_logits(tmp_path):
    logits, labels = torch.randn(50, 4), torch.randint(4, [50])
    calibration = cda.fit_calibration(logits + 2 * torch.eye(4)[labels], labels)
    for call in (
        lambda probs: cda.fit_calibration(probs, labels),
        lambda probs: cda.estimate_prior(calibration, probs),
    ):
        with pytest.raises(cda.InputError, match="these are probabilities"):
            call(logits.softmax(1))
    np.savez(tmp_path / "p.npz", scores=logits.softmax(1), labels=labels)
    assert "--scores probs" in command("evaluate", "--predictions", tmp_path / "p.npz", "--scores", "logits").stderr
