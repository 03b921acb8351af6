"""Data and models as people have them, through the commands and the wrapper."""

import argparse
import json
import os
import shutil

import datasets
import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from support.commands import cda as command
from support.commands import python, refusal, reported
from support.data import swatch_split, swatches, write_swatches
from support.models import palette, palette_model, palette_processor, save_palette_model, stock_probabilities
from support.trainer_runs import arguments
from torch.testing import assert_close
from transformers import Trainer

import cda_plugin as cda
from cda_plugin.models.loading import load_with_weights

COLOURS, NAMES = palette(8), list("abcdefgh")


@pytest.mark.parametrize("form", [lambda label: [label], lambda label: np.eye(8)[label].tolist()])
def test_column_and_one_hot_labels_are_single_label_unless_the_model_says_otherwise(form, tmp_path):
    split = swatch_split(COLOURS, None)
    datasets.DatasetDict(test=split).save_to_disk(tmp_path / "ids")
    split = split.add_column("labels", list(map(form, split["label"]))).remove_columns("label")
    datasets.DatasetDict(test=split).save_to_disk(tmp_path / "rows")
    model = save_palette_model(tmp_path / "model", COLOURS)
    ids, rows = (
        reported("calibrate", tmp_path / f"{name}-out", "--model", model, "--dataset", tmp_path / name)
        for name in ("ids", "rows")
    )
    assert rows["after"] == ids["after"]
    assert rows["before"]["accuracy"] > 0.75
    tagger = save_palette_model(tmp_path / "tagger", COLOURS, problem_type="multi_label_classification")
    assert reported("evaluate", tmp_path / "tags", "--model", tagger, "--dataset", tmp_path / "rows")["multi_label"]


def test_some_of_the_models_classes(tmp_path):
    data = write_swatches(tmp_path / "data", COLOURS[[6, 1, 3]], "gbd", train=[9, 3, 1], test=30)
    inputs = ["--model", save_palette_model(tmp_path / "model", COLOURS, NAMES), "--dataset", data]
    images = [swatches(colour, 1, noise=0)[0] for colour in COLOURS]

    def answers(output):
        return torch.stack(list(stock_probabilities(tmp_path / output / "model", images).values()), 1)

    assert reported("calibrate", tmp_path / "all", *inputs)["class_counts_source"] is None
    assert answers("all").argmax(1).tolist() == list(range(8))
    (tmp_path / "prior.json").write_text(json.dumps({"b": 1, "d": 1, "g": 2}))
    reported("calibrate", tmp_path / "three", *inputs, "--target-prior", tmp_path / "prior.json")
    assert answers("three")[[1, 3, 6]][:, [0, 2, 4, 5, 7]].max() < 1e-6
    (tmp_path / "prior.json").write_text(json.dumps({"b": 1, "d": 1}))
    assert "lacks 'g'" in refusal("calibrate", tmp_path / "no", *inputs, "--target-prior", tmp_path / "prior.json")


def test_a_split_of_hidden_labels_is_not_held_out_data(tmp_path):
    split = swatch_split(COLOURS, NAMES)
    datasets.DatasetDict(train=split, test=split.map(lambda _: {"label": -1})).save_to_disk(tmp_path / "data")
    inputs = ["--model", save_palette_model(tmp_path / "model", COLOURS, NAMES), "--dataset", tmp_path / "data"]
    assert "no held-out split" in refusal("calibrate", tmp_path / "out", *inputs)
    assert "has no labels" in refusal("calibrate", tmp_path / "out", *inputs, "--test-split", "test")


def test_a_checkpoint_of_timms_training_script(image_folder, tmp_path):
    stale, model = (timm.create_model("test_resnet", num_classes=3).eval() for _ in range(2))
    flags = argparse.Namespace(model="test_resnet", img_size=48, mean=[0.1, 0.2, 0.3], std=None, crop_pct=1.0, gp=None)
    averaged = {f"module.{name}": weight for name, weight in model.state_dict().items()}
    torch.save(
        {"epoch": 3, "args": flags, "state_dict": stale.state_dict(), "state_dict_ema": averaged},
        tmp_path / "model_best.pth.tar",
    )
    inputs = ["--dataset", image_folder, "--weights", tmp_path / "model_best.pth.tar"]
    reported("calibrate", tmp_path / "out", "--model", "test_resnet", *inputs)
    loaded = cda.CDATemperatureWrapper.from_pretrained(tmp_path / "out")
    assert_close(loaded.model.state_dict(), model.state_dict(), atol=0, rtol=0)
    config = timm.data.resolve_model_data_config(loaded.model)
    assert (list(config["input_size"]), list(config["mean"]), config["crop_pct"]) == ([3, 48, 48], flags.mean, 1)
    assert "does not fit test_vit" in refusal("calibrate", tmp_path / "no", "--model", "test_vit", *inputs)


class Payload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_pickled_weights_load_and_pickled_code_never_runs(library, image_folder, model_folder, tmp_path):
    from safetensors.torch import load_file

    if library == "timm":
        model = shutil.copytree(model_folder, tmp_path / "model")
    else:
        model = save_palette_model(tmp_path / "model", 0.4 + 0.2 * torch.eye(3), ["cat", "dog", "eel"])
    inputs = ["--model", model, "--dataset", image_folder]
    expected = reported("evaluate", tmp_path / "safe", *inputs)["before"]
    torch.save(load_file(model / "model.safetensors"), model / "pytorch_model.bin")
    (model / "model.safetensors").unlink()
    for number, more in enumerate([[], ["--weights", model / "pytorch_model.bin"]]):
        assert reported("evaluate", tmp_path / f"pickled{number}", *inputs, *more)["before"] == expected
        reported("calibrate", tmp_path / f"exported{number}", *inputs, *more)
    torch.save({"weight": Payload(tmp_path / "ran")}, model / "pytorch_model.bin")
    for more in [[], ["--weights", model / "pytorch_model.bin"]]:
        refusal("evaluate", tmp_path / "no", *inputs, *more)
    assert not (tmp_path / "ran").exists()


def test_transparent_images_are_fitted_as_the_stock_pipeline_sees_them(tmp_path):
    from transformers import pipeline

    data = write_swatches(tmp_path / "data", COLOURS[:3], "abc", test=10)
    for file in data.rglob("*.png"):
        (image := Image.open(file).convert("RGBA")).putalpha(30)
        image.save(file)
    model = save_palette_model(tmp_path / "model", COLOURS[:3], list("abc"))
    classify = pipeline("image-classification", str(model), device="cpu")
    chances = [
        next(each["score"] for each in classify(str(file)) if each["label"] == file.parent.name)
        for file in data.rglob("*.png")
    ]
    report = reported("evaluate", tmp_path / "out", "--model", model, "--dataset", data)
    assert report["before"]["nll"] == pytest.approx(-np.log(chances).mean(), abs=1e-5)


def test_an_unreadable_held_out_image_stops_training_before_it_starts(recipe, image_folder, tmp_path, monkeypatch):
    data = shutil.copytree(image_folder, tmp_path / "data")
    (data / "test/dog/3.png").write_bytes((data / "test/dog/3.png").read_bytes()[:200])
    monkeypatch.delattr("cda_plugin.training.loop.Loop.run")
    assert "dog/3.png" in refusal("train", tmp_path / "out", recipe, "--dataset", data)


@pytest.mark.parametrize(
    "change",
    [
        lambda row: row,
        lambda row: {"image": row["image"].rotate(90)},
        lambda row: {"pixel_values": palette_processor()(row["image"], return_tensors="pt")["pixel_values"][0]},
    ],
)
def test_a_stream_after_map(change):
    split, wrapper = (
        swatch_split(COLOURS, NAMES),
        cda.CDATemperatureWrapper(palette_model(COLOURS, NAMES), image_processor=palette_processor()),
    )
    stream = split.to_iterable_dataset().map(change)
    assert_close(
        wrapper.fit(stream, "bcts").calibration.bias, wrapper.fit(split, "bcts").calibration.bias, atol=1e-3, rtol=0
    )
    assert cda.count_classes(stream).tolist() == [10] * 8


def test_fit_where_workers_are_spawned(tmp_path):
    script = """
import multiprocessing, torch, cda_plugin as cda
from cda_plugin.data import batches
from support.data import swatch_split
from support.models import palette, palette_model, palette_processor
def fit(**options):
    wrapper = cda.CDATemperatureWrapper(palette_model(palette(3)), image_processor=palette_processor())
    wrapper.fit(swatch_split(palette(3), None, 40), "ts", batch_size=16, **options)
    print(wrapper.calibration.temperature[0].item())
multiprocessing.set_start_method("spawn", force=True)
"""
    # As on a machine with a GPU, which is where decoding runs ahead by default.
    ahead = "load = batches.load_in_order\nbatches.load_in_order = lambda *args: load(*args[:3], torch.device('mps'))\n"
    (tmp_path / "unguarded.py").write_text(f"{script}fit()\n{ahead}fit()")
    (tmp_path / "guarded.py").write_text(f"{script}if __name__ == '__main__':\n    fit(workers=1)")
    temperatures = (python(tmp_path / "unguarded.py") + python(tmp_path / "guarded.py")).split()
    assert len(temperatures) == 3
    assert len(set(temperatures)) == 1


@pytest.mark.parametrize(
    "place",
    ["timm.create_model", "PIL.ImageOps.exif_transpose", "safetensors.torch.save", "torch.nn.functional.linear"],
)
@pytest.mark.parametrize("bug", [ZeroDivisionError, AttributeError])
def test_a_bug_keeps_its_traceback(place, bug, model_folder, image_folder, tmp_path, monkeypatch):
    def broken(*_, **__):
        raise bug

    monkeypatch.setattr(place, broken)
    with pytest.raises(bug):
        command("calibrate", "--model", model_folder, "--dataset", image_folder, "--output", tmp_path / "out")


@pytest.mark.parametrize("elsewhere", ["cpu", "disk"])
def test_a_model_with_a_device_map_is_exported_and_left_alone(elsewhere, tmp_path):
    from accelerate import dispatch_model

    model, split = palette_model(COLOURS, NAMES), swatch_split(COLOURS, NAMES)
    cda.CDATemperatureWrapper(model, image_processor=palette_processor()).fit(split, "bcts").save_pretrained(
        tmp_path / "plain"
    )
    device_map = {"resnet": elsewhere, "classifier": "cpu"}
    model = dispatch_model(model.double(), device_map, "cpu", offload_dir=tmp_path / "offload", force_hooks=True)
    pixels = torch.rand(2, 3, 8, 8).double()
    before = model(pixels).logits
    cda.CDATemperatureWrapper(model, image_processor=palette_processor()).fit(split, "bcts").save_pretrained(
        tmp_path / "mapped"
    )
    assert_close(model(pixels).logits, before, atol=0, rtol=0)
    assert_close(
        *(stock_probabilities(tmp_path / name, list(split["image"])) for name in ("plain", "mapped")), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize(
    ("model", "data", "said"),
    [
        ("runs/checkpoint-5/model.safetensors", "data", "is a file. Pass its folder"),
        ("runs", "data", "holds the models 'checkpoint-5'. Pass one"),
        ("runs/checkpoint-5", "data/test/a/000.png", "is a file. Pass the folder"),
        ("bare", "data", "Copy the preprocessor_config.json"),
    ],
)
def test_a_path_that_is_near_the_right_one_is_told_the_way(model, data, said, tmp_path):
    save_palette_model(tmp_path / "runs/checkpoint-5", COLOURS, NAMES)
    palette_model(COLOURS, NAMES).save_pretrained(tmp_path / "bare")
    write_swatches(tmp_path / "data", COLOURS, NAMES, test=2)
    assert said in refusal("evaluate", tmp_path / "out", "--model", tmp_path / model, "--dataset", tmp_path / data)


def test_an_output_folder_stands_for_its_predictions(tmp_path):
    model, data = save_palette_model(tmp_path / "m", COLOURS, NAMES), write_swatches(tmp_path / "data", COLOURS, NAMES)
    first = reported("evaluate", tmp_path / "first", "--model", model, "--dataset", data)
    again = reported("evaluate", tmp_path / "again", "--predictions", tmp_path / "first")
    assert again["before"]["nll"] == pytest.approx(first["before"]["nll"])


def held_as(prefix, state):
    return {prefix + key: weight for key, weight in state.items()}


@pytest.mark.parametrize(
    "saved",
    [
        lambda state: {"net": state, "acc": 91.0, "optimizer": {"state": {}}},
        lambda state: {"state_dict": held_as("model.", state) | {"criterion.weight": torch.ones(3)}},
        lambda state: held_as("module.net.inner.", state) | {"n_averaged": torch.tensor(4)},
    ],
)
def test_weights_are_found_inside_what_a_training_loop_saves(saved, tmp_path):
    model, images = timm.create_model("test_resnet", num_classes=3).eval(), torch.randn(2, 3, 32, 32)
    torch.save(saved(model.state_dict()), tmp_path / "best.ckpt")
    assert_close(load_with_weights("test_resnet", tmp_path / "best.ckpt").model.eval()(images), model(images))


def test_what_the_trainer_saves_of_a_wrapper_opens_as_the_error_says(tmp_path):
    model, images = timm.create_model("test_resnet", num_classes=3).eval(), torch.randn(2, 3, 32, 32)
    wrapper = cda.CDATemperatureWrapper(model, calibration=cda.Calibration([2.0, 1, 1], mixing=torch.randn(3, 3)))
    Trainer(wrapper, arguments(tmp_path)).save_model()
    with pytest.raises(cda.InputError, match=r"model\.safetensors as --weights.*load_state_dict"):
        cda.CDATemperatureWrapper.from_pretrained(tmp_path)
    assert_close(load_with_weights("test_resnet", tmp_path / "model.safetensors").model.eval()(images), model(images))
    fresh = cda.CDATemperatureWrapper(timm.create_model("test_resnet", num_classes=3).eval())
    fresh.load_state_dict(load_file(tmp_path / "model.safetensors"))
    assert_close(fresh(images), wrapper(images))


def test_a_holder_with_a_layer_of_its_own_is_not_taken_for_its_backbone(tmp_path):
    state = held_as("backbone.", timm.create_model("test_resnet").state_dict()) | {"top.weight": torch.ones(3, 1000)}
    torch.save(state, tmp_path / "best.ckpt")
    with pytest.raises(cda.InputError, match=r"it lacks 'conv1\.0\.weight'.* adds 'backbone\.conv1"):
        load_with_weights("test_resnet", tmp_path / "best.ckpt")
