"""Which class is which, through the commands."""

import json

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from support.commands import refusal, reported, suggested_map
from support.data import picture, swatches, write_swatches
from support.models import palette, palette_model, palette_processor, save_palette_model, stock_probabilities
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

import cda_plugin as cda
from cda_plugin.data.sources import DataSource

COLOURS = palette(12)
FOLDERS = {
    "from 0": [str(number) for number in range(12)],
    "from 1": [str(number) for number in range(1, 13)],
    "prefixed": [f"class{number}" for number in range(1, 13)],
    "capitals": ["ant", "Bee", "cat", "Dog", "eel", "Fox", "gnu", "Hen", "ibis", "Jay", "koi", "Owl"],
}


def export_accuracy(folder, colours, names):
    answers = stock_probabilities(folder, [swatches(colour, 1, noise=0)[0] for colour in colours])
    return np.mean([max(answers, key=lambda name: answers[name][row]) == name for row, name in enumerate(names)])


@pytest.mark.parametrize("kind", FOLDERS)
@pytest.mark.parametrize("images", [1, 6])
def test_a_nameless_model_stops_and_prints_the_map_that_fixes_it(kind, images, tmp_path):
    data = write_swatches(tmp_path / "data", COLOURS, FOLDERS[kind], val=images, test=images)
    inputs = ["--model", save_palette_model(tmp_path / "model", COLOURS), "--dataset", data]
    label_map = suggested_map(refusal("calibrate", tmp_path / "out", *inputs))
    assert label_map == {name: index for index, name in enumerate(FOLDERS[kind])}
    assert "better beyond luck" in refusal("evaluate", tmp_path / "out", *inputs)
    pd.Series(label_map, name="model").rename_axis("data").to_csv(tmp_path / "map.csv", sep=";")
    report = reported("calibrate", tmp_path / "out", *inputs, "--label-map", tmp_path / "map.csv")
    assert "Classes were matched by the label map." in report["notes"]
    assert export_accuracy(tmp_path / "out/model", COLOURS, FOLDERS[kind]) == 1


def test_names_that_are_wrong_stop_unless_the_user_insists(tmp_path):
    model = save_palette_model(tmp_path / "model", COLOURS[:4], list("abcd"))
    inputs = ["--model", model, "--dataset", write_swatches(tmp_path / "data", COLOURS[:4], list("adcb"))]
    assert suggested_map(refusal("calibrate", tmp_path / "out", *inputs)) == {"b": "d", "d": "b"}
    (tmp_path / "map.json").write_text(json.dumps({"b": "b", "d": "d"}))
    report = reported("calibrate", tmp_path / "out", *inputs, "--label-map", tmp_path / "map.json")
    assert "better beyond luck" in report["warnings"][0]


def test_a_model_at_chance_gets_a_warning_that_comes_first(tmp_path):
    data = write_swatches(tmp_path / "data", [COLOURS[5] + step / 100 for step in range(3)], "abc", test=40)
    model = save_palette_model(tmp_path / "model", COLOURS[:3] * 0)
    report = reported("calibrate", tmp_path / "out", "--model", model, "--dataset", data)
    warnings = " ".join(report["warnings"])
    assert "near chance" in warnings
    assert "no better than chance" in warnings  # a tie is not a right answer
    assert report["warnings"] == report["notes"][: len(report["warnings"])]
    assert "by position" in " ".join(report["notes"])
    page = (tmp_path / "out/report.html").read_text()
    assert page.index("near chance") < page.index("Accuracy")


def test_one_output_is_the_class_that_it_is_named_after(tmp_path):
    model = save_palette_model(tmp_path / "model", torch.tensor([[0.9, 0, 0]]), ["cancer"])
    colours = torch.tensor([[0.6, 0.5, 0.5], [0.3, 0.5, 0.5]])
    data = write_swatches(tmp_path / "data", colours, ["cancer", "healthy"], train=[3, 30], test=[20, 60])
    report = reported("calibrate", tmp_path / "out", "--model", model, "--dataset", data)
    assert report["after"]["mean_average_precision"] > 0.8
    assert report["prior"]["shares"] == [0.25]
    assert cda.Calibration.load(tmp_path / "out/model").class_counts.tolist() == [3]
    ill, well = stock_probabilities(tmp_path / "out/model", [swatches(c, 1, noise=0)[0] for c in colours])["cancer"]
    assert ill > 0.5 > well


def test_a_loader_of_ids_and_the_function_never_stop():
    logits, labels = 5 * torch.eye(3).repeat(20, 1) + torch.randn(60, 3), torch.tensor([1, 2, 0]).repeat(20)
    loader = torch.utils.data.DataLoader(list(zip(logits, labels, strict=True)), 16)
    wrapper = cda.CDATemperatureWrapper(torch.nn.Identity())
    with pytest.warns(cda.CalibrationWarning) as caught:
        wrapper.fit(loader)
        cda.fit_calibration(logits, labels)
    wrapper.fit(loader, label_map=suggested_map(str(caught[0].message)))
    assert wrapper.calibration.probabilities(logits).amax(1).mean() > 0.9


@pytest.mark.filterwarnings("ignore::cda_plugin.CalibrationWarning")
def test_a_stock_timm_model_knows_imagenets_classes(tmp_path):
    model, rng = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True), np.random.default_rng(0)

    def fitted(names, **options):
        for name in names:
            (tmp_path / names[0] / name).mkdir(parents=True, exist_ok=True)
            picture([0], rng).save(tmp_path / names[0] / name / "0.png")
        images = DataSource(str(tmp_path / names[0])).open()["images"]
        return cda.CDATemperatureWrapper(model).fit(images, "ts", **options).calibration

    for names in (["n02129165", "n02129604", "n02206856"], ["lion", "Tiger", "bee"]):
        calibration = fitted(names)
        assert calibration.label_counts.nonzero()[:, 0].tolist() == [291, 292, 309]
        assert calibration.class_names[309] == "bee"
    with pytest.raises(cda.InputError, match=r"'crane'.*label map"):
        fitted(["crane", "lion", "bee"])
    assert fitted(["crane", "lion", "bee"], label_map={"crane": "n02012849"}).label_counts[134] == 1


@pytest.mark.parametrize("form", ["loader", "split"])
def test_held_out_folders_that_lack_a_class_go_by_the_names_of_the_counts(form, tmp_path):
    colours = (palette(5) + 0.5) / 2
    write_swatches(tmp_path / "all", colours, "abcde", train=3)
    write_swatches(tmp_path / "some", colours[[0, 2, 3, 4]], "acde", val=40)
    counts, model = cda.count_classes(ImageFolder(tmp_path / "all/train")), palette_model(colours)
    folder = ImageFolder(tmp_path / "some/val", ToTensor())
    data = DataLoader(folder, 32) if form == "loader" else DataSource(str(tmp_path / "some")).open()["val"]
    fitted = cda.CDATemperatureWrapper(model, counts, image_processor=palette_processor()).fit(data, "ts").calibration
    images, ids = next(iter(DataLoader(folder, 160)))
    expected = cda.fit_calibration(model(images).logits, ids + (ids > 0), method="ts")
    assert fitted.label_counts.tolist() == [40, 0, 40, 40, 40]
    assert list(fitted.class_names) == list("abcde")
    assert float(fitted.temperature[0]) == pytest.approx(float(expected.temperature[0]), rel=1e-3)
