import errno
import json
import shutil

import datasets
import pytest
import torch
from PIL import Image
from support.commands import cda, python
from support.data import write_image_folder, write_tagged

from cda_plugin import Calibration
from cda_plugin.data.sources import DataSource


@pytest.fixture
def calibrate(model_folder, image_folder, tmp_path):
    def run(*more, model=model_folder, dataset=image_folder, output="out"):
        result = cda("calibrate", "--model", model, "--dataset", dataset, "--output", tmp_path / output, *more)
        return result, json.loads((tmp_path / output / "report.json").read_text()) if result.exit_code == 0 else None

    return run


def test_saved_predictions_try_another_method_without_the_images(calibrate, model_folder, tmp_path):
    _, first = calibrate("--target-prior", "0.5,0.3,0.2")
    options = ["--predictions", tmp_path / "out/predictions.npz", "--method", "bcts", "--target-prior", "5,3,2"]
    for output, model in (("alone", []), ("whole", ["--model", model_folder])):
        assert cda("calibrate", *options, *model, "--output", tmp_path / output).exit_code == 0
        assert json.loads((tmp_path / output / "report.json").read_text())["after"] == pytest.approx(
            first["methods"]["bcts"]
        )
    assert torch.equal(Calibration.load(tmp_path / "alone").bias, Calibration.load(tmp_path / "whole/model").bias)


def test_parquet_streaming_and_two_processes_give_the_same_report(calibrate, image_folder, model_folder, tmp_path):
    _, expected = calibrate("--batch-size", 5)
    for name, split in DataSource(str(image_folder)).open().items():
        split = split.map(lambda row: {"img": Image.open(row["image"]).copy()}, remove_columns="image")
        split.rename_column("label", "species").to_parquet(tmp_path / f"parquet/data/{name}-00000-of-00001.parquet")
    for output, more in (("table", []), ("stream", ["--streaming"]), ("workers", ["--workers", 1])):
        assert (
            calibrate("--batch-size", 5, *more, dataset=tmp_path / "parquet", output=output)[1]["after"]
            == expected["after"]
        )
    arguments = ["--model", model_folder, "--dataset", image_folder, "--batch-size", 5, "--output", tmp_path / "two"]
    python("-m", "cda_plugin", "calibrate", *arguments, processes=2)
    assert json.loads((tmp_path / "two/report.json").read_text())["after"] == pytest.approx(expected["after"], abs=1e-7)


def test_a_validation_split_is_fitted_and_hidden_test_labels_are_skipped(calibrate, image_folder, tmp_path):
    shutil.copytree(image_folder, tmp_path / "data")
    write_image_folder(tmp_path / "data", {"Val": {"cat": 4, "eel": 5}}, seed=1)
    assert [part["rows"] for part in calibrate(dataset=tmp_path / "data")[1]["splits"].values()] == [9, 37]
    splits = datasets.DatasetDict(DataSource(str(tmp_path / "data")).open())
    splits["test"] = splits["test"].map(lambda _: {"label": -1})
    splits.save_to_disk(tmp_path / "hidden")
    assert [part["rows"] for part in calibrate(dataset=tmp_path / "hidden", output="o")[1]["splits"].values()] == [5, 4]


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
    assert reports[0]["after"]["mean_average_precision"] == reports[0]["before"]["mean_average_precision"] > 0.6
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
        (lambda data, model: pickled_weights(model), [], "holds no state dict"),
        (lambda data, model: broken_image(data), [], "dog/3.png"),
        (lambda data, model: broken_image(data), ["--workers", 1], "dog/3.png"),
        (lambda data, model: shutil.rmtree(data / "test"), [], "no held-out split"),
        (lambda data, model: shutil.copytree(data / "test/cat", data / "test/fox"), [], "'fox' in the data match no"),
        (lambda data, model: [(data / s / "eel").rename(data / s / "fox") for s in ("train", "test")], [], "'fox'"),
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
    rows = {"image": DataSource(str(image_folder)).open()["test"]["image"][:4], "label": [0, 1, 0, 1]}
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

    monkeypatch.setattr("cda_plugin.workflows.calibration.write_report", fail)
    assert calibrate(output="second")[0].exit_code != 0
    assert "not empty" in calibrate()[0].stderr
    assert {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()} == earlier
