"""However the classes are ordered and spelt, every way in ends in the same named probabilities, or stops."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.commands import cda as command
from support.commands import suggested_map
from support.data import swatch_split, swatches, write_swatches
from support.models import palette, palette_model, palette_processor, stock_probabilities
from support.trainer_runs import arguments
from torch.testing import assert_close
from transformers import Trainer

import cda_plugin as cda

CLASSES = 12
COLOURS, COUNTS, PRIOR = (palette(CLASSES), (400 * 0.7 ** torch.arange(CLASSES)).round(), 1.0 + torch.arange(CLASSES))
IMAGES = [swatches(colour, 1, seed=9, noise=0.07)[0] for colour in COLOURS]
NAMES = {
    "words": [
        f"{word} kind" for word in ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "ibis", "jay", "koi", "owl"]
    ],
    "numbers": list(map(str, range(CLASSES))),
}
SPELLINGS = [str, str.upper, str.title, lambda name: name.replace(" ", "_")]
PLACES = ("model", "data", "counts", "prior", "columns")


@dataclass
class World:
    """Each place lists the true classes in an order, and a spelling, of its own."""

    orders: dict
    spellings: dict
    vocabulary: str = "words"
    model_names: str = "ids as numbers"

    def names(self, place):
        return [self.spellings[place](NAMES[self.vocabulary][index]) for index in self.orders[place]]

    def keyed(self, place, values):
        return dict(zip(self.names(place), values[list(self.orders[place])].tolist(), strict=True))

    def model(self):
        model = palette_model(
            COLOURS[self.orders["model"]], None if self.model_names == "none" else self.names("model")
        )
        if self.model_names == "ids as text":
            model.config.id2label = {str(index): name for index, name in model.config.id2label.items()}
        return model

    def split(self):
        return swatch_split(COLOURS[self.orders["data"]], self.names("data"))

    def table(self):
        split = self.split()
        with torch.no_grad():
            logits = self.model()(**palette_processor()(list(split["image"]), return_tensors="pt")).logits
        columns = logits[:, [self.orders["model"].index(index) for index in self.orders["columns"]]]
        return pd.DataFrame(columns.numpy(), columns=self.names("columns")), [
            self.names("data")[label] for label in split["label"]
        ]

    def by_true_class(self, probabilities):
        plain = {name.lower().replace("_", " "): column for name, column in probabilities.items()}
        return torch.stack([plain[name] for name in NAMES[self.vocabulary]], 1)


def through_the_function(world, folder, label_map):
    logits, labels = world.table()
    calibration = cda.fit_calibration(
        logits, labels, world.keyed("counts", COUNTS), "cda-ts", pd.Series(world.keyed("prior", PRIOR))
    )
    with torch.no_grad():
        raw = palette_model(COLOURS[world.orders["columns"]])(**palette_processor()(IMAGES, return_tensors="pt")).logits
    return dict(zip(calibration.class_names, calibration.probabilities(raw).T, strict=True))


def through_the_wrapper(world, folder, label_map):
    wrapper = cda.CDATemperatureWrapper(
        world.model(), pd.Series(world.keyed("counts", COUNTS)), image_processor=palette_processor()
    )
    wrapper.fit(world.split(), "cda-ts", world.keyed("prior", PRIOR), label_map=label_map).save_pretrained(
        folder / "out"
    )
    return stock_probabilities(folder / "out", IMAGES)


def through_the_callback(world, folder, label_map):
    callback = cda.CalibrationCallback(
        world.split(), world.keyed("counts", COUNTS), "cda-ts", world.keyed("prior", PRIOR), label_map=label_map
    )
    model = world.model()
    for module in model.modules():
        module.momentum = 0  # with a rate of 0 too, training changes nothing
    rows = [{"pixel_values": torch.rand(3, 8, 8), "labels": 0}] * 2
    trainer = Trainer(
        model,
        arguments(folder, learning_rate=0),
        train_dataset=rows,
        processing_class=palette_processor(),
        callbacks=[callback],
    )
    trainer.train()
    trainer.save_model(folder / "out")
    return stock_probabilities(folder / "out", IMAGES)


def through_a_command(world, folder, label_map, *source):
    world.model().save_pretrained(folder / "model")
    palette_processor().save_pretrained(folder / "model")
    pd.Series(world.keyed("counts", COUNTS), name="count").to_csv(folder / "counts.csv")
    (folder / "prior.json").write_text(json.dumps(world.keyed("prior", PRIOR)))
    (folder / "map.json").write_text(json.dumps(label_map))
    options = ["--class-counts", folder / "counts.csv", "--target-prior", folder / "prior.json", "--method", "cda-ts"]
    options += ["--label-map", folder / "map.json"] if label_map else []
    result = command("calibrate", "--model", folder / "model", *source, *options, "--output", folder / "out")
    if result.exit_code:
        raise cda.InputError(result.stderr)
    return stock_probabilities(folder / "out/model", IMAGES)


def through_images(world, folder, label_map):
    data = write_swatches(folder / "data", COLOURS[world.orders["data"]], world.names("data"))
    return through_a_command(world, folder, label_map, "--dataset", data)


def through_a_table(world, folder, label_map):
    logits, labels = world.table()
    twice = pd.concat([logits.assign(label=labels, fold=0)] * 2)
    # Both halves then hold the same rows, whichever way they fall.
    twice.groupby("label").transform("first").assign(label=twice["label"]).to_csv(folder / "scores.csv")
    named = (
        []
        if world.model_names != "none"
        else [
            "--score-columns",
            ",".join(logits.columns[world.orders["columns"].index(index)] for index in world.orders["model"]),
        ]
    )
    return through_a_command(
        world, folder, label_map, "--predictions", folder / "scores.csv", "--scores", "logits", *named
    )


def answers(way, world, label_map=None):
    with tempfile.TemporaryDirectory() as folder:
        return world.by_true_class(way(world, Path(folder), label_map))


@pytest.mark.filterwarnings("ignore::cda_plugin.CalibrationWarning")
@pytest.mark.parametrize(
    "way", [through_the_function, through_the_wrapper, through_the_callback, through_images, through_a_table]
)
def test_orders_and_spellings_change_no_answer(way):
    plain = World(dict.fromkeys(PLACES, range(CLASSES)), dict.fromkeys(PLACES, str))
    expected = answers(way, plain)
    assert (expected.argmax(1) == torch.arange(CLASSES)).sum() >= 8

    @settings(max_examples=12)
    @given(
        st.builds(
            World,
            st.fixed_dictionaries(dict.fromkeys(PLACES, st.permutations(range(CLASSES)))),
            st.fixed_dictionaries(dict.fromkeys(PLACES, st.sampled_from(SPELLINGS))),
            st.sampled_from(list(NAMES)),
            st.sampled_from(["ids as numbers", "ids as text", "none"]),
        )
    )
    def holds_in(world):
        try:
            actual = answers(way, world)
        except cda.InputError as stop:
            assert world.model_names == "none", stop
            actual = answers(way, world, suggested_map(str(stop)))
        assert_close(actual, expected, atol=2e-3, rtol=0)

    holds_in()
