import errno
import json
import shutil

import datasets
import numpy as np
import pytest
import timm
import torch
from PIL import Image
from support.commands import cda, python
from support.data import write_image_folder, write_tagged

from cda_plugin import Calibration, metrics
from cda_plugin.data.sources import open_dataset


@pytest.fixture
def calibrate(model_folder, image_folder, tmp_path):
    def run(*more, model=model_folder, dataset=image_folder, output="out"):
        result = cda(
            "calibrate", "--model", model, "--dataset", dataset, "--output", tmp_path / output, *more
        )
        return result, json.loads(
            (tmp_path / output / "report.json").read_text()
        ) if result.exit_code == 0 else None

    return run


def test_the_demo_runs_offline_and_improves_the_model(tmp_path):
    table = python("-m", "cda_plugin", "demo", "--output", tmp_path / "demo", HF_HUB_OFFLINE="1")
    report = json.loads((tmp_path / "demo/report.json").read_text())
    assert report["after"]["nll"] < 0.7 * report["before"]["nll"]
    assert f"{report['after']['accuracy']:.2%}" in table
    assert timm.create_model(f"local-dir:{tmp_path}/demo/model", pretrained=True).num_classes == 10


def test_calibrate_reports_what_the_export_does(calibrate, image_folder, tmp_path):
    result, report = calibrate()
    assert "divided by class with seed 0" in result.stdout
    assert report["before"]["accuracy"] > 0.6, (
        "labels are matched by name, though the model orders them differently"
    )
    assert [part["rows"] for part in report["splits"].values()] == [19, 18]
    assert report["methods"]["auto"] == report["after"]
    saved, calibration = np.load(tmp_path / "out/predictions.npz"), Calibration.load(tmp_path / "out/model")
    assert saved["class_counts"].tolist() == [10, 4, 24]
    assert not set(map(bytes, saved["val_logits"])) & set(map(bytes, saved["test_logits"]))
    assert report["after"]["nll"] == pytest.approx(
        metrics.nll(logits=calibration(saved["test_logits"]), labels=saved["test_labels"])
    )

    assert (
        cda(
            "evaluate", "--model", tmp_path / "out", "--dataset", image_folder, "--output", tmp_path / "again"
        ).exit_code
        == 0
    )
    whole = {
        name: np.concatenate([saved[f"val_{name}"], saved[f"test_{name}"]]) for name in ("logits", "labels")
    }
    expected = metrics.nll(logits=calibration(whole["logits"]), labels=whole["labels"])
    assert json.loads((tmp_path / "again/report.json").read_text())["before"]["nll"] == pytest.approx(
        expected, abs=1e-5
    )


def test_saved_predictions_try_another_method_without_the_images(calibrate, model_folder, tmp_path):
    _, first = calibrate("--target-prior", "0.5,0.3,0.2")
    options = [
        "--predictions",
        tmp_path / "out/predictions.npz",
        "--method",
        "bcts",
        "--target-prior",
        "5,3,2",
    ]
    for output, model in (("alone", []), ("whole", ["--model", model_folder])):
        assert cda("calibrate", *options, *model, "--output", tmp_path / output).exit_code == 0
        assert json.loads((tmp_path / output / "report.json").read_text())["after"] == pytest.approx(
            first["methods"]["bcts"]
        )
    assert (
        Calibration.load(tmp_path / "alone").to_dict() == Calibration.load(tmp_path / "whole/model").to_dict()
    )


def test_calibrating_an_export_starts_from_its_outputs(calibrate, tmp_path):
    _, first = calibrate("--method", "bcts")
    _, second = calibrate("--method", "ts", model=tmp_path / "out/model", output="twice")
    assert second["before"] == pytest.approx(first["after"], abs=1e-4)
    assert second["after"]["nll"] == pytest.approx(first["after"]["nll"], abs=0.01)


def test_parquet_streaming_and_two_processes_give_the_same_report(
    calibrate, image_folder, model_folder, tmp_path
):
    _, expected = calibrate("--batch-size", 5)
    for name, split in open_dataset(str(image_folder)).items():
        split = split.map(lambda row: {"img": Image.open(row["image"]).copy()}, remove_columns="image")
        split.rename_column("label", "species").to_parquet(
            tmp_path / f"parquet/data/{name}-00000-of-00001.parquet"
        )
    for output, more in (("table", []), ("stream", ["--streaming"]), ("workers", ["--workers", 1])):
        assert (
            calibrate("--batch-size", 5, *more, dataset=tmp_path / "parquet", output=output)[1]["after"]
            == expected["after"]
        )
    arguments = [
        "--model",
        model_folder,
        "--dataset",
        image_folder,
        "--batch-size",
        5,
        "--output",
        tmp_path / "two",
    ]
    python("-m", "cda_plugin", "calibrate", *arguments, processes=2)
    assert json.loads((tmp_path / "two/report.json").read_text())["after"] == pytest.approx(
        expected["after"], abs=1e-7
    )


def test_a_validation_split_is_fitted_and_hidden_test_labels_are_skipped(calibrate, image_folder, tmp_path):
    shutil.copytree(image_folder, tmp_path / "data")
    write_image_folder(tmp_path / "data", {"Val": {"cat": 4, "eel": 5}})
    assert [part["rows"] for part in calibrate(dataset=tmp_path / "data")[1]["splits"].values()] == [9, 37]
    splits = datasets.DatasetDict(open_dataset(str(tmp_path / "data")))
    splits["test"] = splits["test"].map(lambda _: {"label": -1})
    splits.save_to_disk(tmp_path / "hidden")
    assert [
        part["rows"] for part in calibrate(dataset=tmp_path / "hidden", output="o")[1]["splits"].values()
    ] == [5, 4]


def test_unlabelled_images_move_the_prior(calibrate, tmp_path):
    write_image_folder(tmp_path / "field", {"all": {"eel": 150}})
    write_image_folder(tmp_path / "big", {"test": {"cat": 60, "dog": 60, "eel": 60}})
    _, report = calibrate("--unlabelled", tmp_path / "field/all/eel", dataset=tmp_path / "big")
    assert report["prior"]["source"] == "estimated"
    assert report["prior"]["shares"][1] > 0.6


def test_every_form_of_multi_label_data_gives_one_result(calibrate, tmp_path):
    from support.models import save_colour_model

    model = save_colour_model(tmp_path / "model", ["cat", "dog", "eel"])
    reports = [
        calibrate(model=model, dataset=write_tagged(tmp_path / form, form), output=f"{form}-out")[1]
        for form in ("ids", "names", "hot")
    ]
    assert reports[0]["after"] == reports[1]["after"] == reports[2]["after"]
    assert (
        reports[0]["after"]["mean_average_precision"] == reports[0]["before"]["mean_average_precision"] > 0.6
    )
    reordered = calibrate(dataset=tmp_path / "ids", output="reordered")[1]
    assert reordered["before"]["mean_average_precision"] > 0.6
    assert "multi_label_classification" in (tmp_path / "reordered/model/config.json").read_text()


def broken_image(data):
    (data / "test/dog/3.png").write_bytes(b"not a picture")


def pickled_weights(model):
    (model / "model.safetensors").unlink()
    torch.save({}, model / "pytorch_model.bin")


@pytest.mark.parametrize(
    ("spoil", "more", "message"),
    [
        (lambda data, model: shutil.rmtree(data), [], "There is no data set folder"),
        (lambda data, model: shutil.rmtree(model), [], "There is no model folder"),
        (lambda data, model: pickled_weights(model), [], "pickles are never opened"),
        (lambda data, model: broken_image(data), [], "dog/3.png"),
        (lambda data, model: broken_image(data), ["--workers", 1], "dog/3.png"),
        (lambda data, model: shutil.rmtree(data / "test"), [], "no held-out split"),
        (lambda data, model: shutil.copytree(data / "test/cat", data / "test/fox"), [], "has 4 classes"),
        (
            lambda data, model: [(data / s / "eel").rename(data / s / "fox") for s in ("train", "test")],
            [],
            "'fox'",
        ),
        (None, ["--class-counts", "1,2"], "there are 3 classes"),
        (None, ["--method", "atuo"], "Did you mean 'auto'"),
        (None, ["--label-column", "kind"], "no column 'kind'"),
        (None, ["--test-split", "nope"], "no split 'nope'"),
        (None, ["--n-bins", "0"], "'n_bins' is 0"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(
    calibrate, image_folder, model_folder, tmp_path, spoil, more, message
):
    data, model = (
        shutil.copytree(image_folder, tmp_path / "in/data"),
        shutil.copytree(model_folder, tmp_path / "in/model"),
    )
    if spoil:
        spoil(data, model)
    result, _ = calibrate(*more, model=model, dataset=data)
    assert result.exit_code == 1
    assert message in result.stderr.splitlines()[-1]
    assert [entry.name for entry in tmp_path.iterdir()] == ["in"]


def test_unnamed_ids_that_stop_short_of_the_models_classes_are_refused(calibrate, image_folder, tmp_path):
    rows = {"image": open_dataset(str(image_folder))["test"]["image"][:4], "label": [0, 1, 0, 1]}
    datasets.DatasetDict(dict.fromkeys(("train", "test"), datasets.Dataset.from_dict(rows))).save_to_disk(
        tmp_path / "d"
    )
    assert "has 2 classes but the model has 3" in calibrate(dataset=tmp_path / "d")[0].stderr


def test_a_folder_without_splits_is_fitted_only_when_asked(calibrate, image_folder):
    assert "may be the training images" in calibrate(dataset=image_folder / "test")[0].stderr
    assert calibrate("--class-counts", "10,4,24", dataset=image_folder / "test")[0].exit_code == 0


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_an_interrupt_or_a_full_disk_leaves_earlier_output_whole(calibrate, tmp_path, monkeypatch, failure):
    calibrate()
    earlier = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    def fail(*_):
        raise failure

    monkeypatch.setattr("cda_plugin.workflows.finishing.write_report", fail)
    assert calibrate(output="second")[0].exit_code != 0
    assert "not empty" in calibrate()[0].stderr
    assert {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()} == earlier
