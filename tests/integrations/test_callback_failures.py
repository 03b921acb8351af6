"""A mistake in the callback's arguments must not cost the training."""

import datasets
import pytest
import torch
from safetensors.torch import load_file
from support.data import swatch_split
from support.models import palette, palette_model, palette_processor, tiny_timm
from support.trainer_runs import arguments, rows
from torch.testing import assert_close
from torch.utils.data import DataLoader, Subset
from transformers import AutoModelForImageClassification, Trainer

import cda_plugin as cda

pytestmark = pytest.mark.filterwarnings("ignore::cda_plugin.CalibrationWarning")
COLOURS, TRAIN = palette(3), rows()


def trainer_with(callback, folder, model=None):
    return Trainer(
        model or palette_model(COLOURS, list("abc")),
        arguments(folder, learning_rate=1e-6),
        train_dataset=TRAIN,
        processing_class=palette_processor(),
        data_collator=torch.utils.data.default_collate,
        callbacks=[callback] if callback else None,
    )


def with_a_broken_image():
    split = swatch_split(COLOURS, "abc").cast_column("image", datasets.Image(decode=False))
    return split.map(
        lambda _, row: {"image": {"bytes": b"none", "path": "z.png"}} if row == 29 else _, with_indices=True
    )


@pytest.mark.parametrize(
    ("data", "options", "said"),
    [
        (rows, {"batchsize": 3}, "Unknown option 'batchsize'"),
        (rows, {"coverage": 90}, "coverage is 90"),
        (rows, {"class_counts": [1, 2]}, "there are 3 classes"),
        (rows, {"target_prior": {"a": 1, "b": 1, "z": 1}}, "'z' in target_prior"),
        (lambda: rows(ignored=range(14)), {}, "no rows are left"),
        (lambda: {"test": rows()}, {}, "has the splits 'test'"),
        (lambda: None, {}, "data is None"),
        (lambda: "photos/val", {}, "data is 'photos/val'"),
        (lambda: swatch_split(COLOURS, "xyz"), {}, "match no single class"),
        (with_a_broken_image, {}, "Cannot read the image z.png"),
        (lambda: DataLoader(Subset(TRAIN, range(8)), 4), {}, "was given the training set"),
    ],
)
def test_it_stops_before_the_first_step(data, options, said, tmp_path):
    trainer = trainer_with(cda.CalibrationCallback(data(), **options), tmp_path)
    with pytest.raises(cda.InputError, match=said):
        trainer.train()
    assert trainer.state.global_step == 0


def test_a_model_that_is_wrong_before_training_is_not_judged_then_and_is_saved_after(tmp_path):
    for attempt in (1, 2):
        trainer = trainer_with(cda.CalibrationCallback(swatch_split(COLOURS, "bca", 30)), tmp_path)
        with pytest.raises(cda.InputError, match=f"saved in .*uncalibrated-{attempt}.*another matching is better"):
            trainer.train()
        assert trainer.state.global_step > 0
        saved = AutoModelForImageClassification.from_pretrained(tmp_path / f"uncalibrated-{attempt}")
        assert_close(saved.state_dict(), trainer.model.state_dict(), atol=0, rtol=0)


def test_a_timm_model_is_saved_when_an_iterator_fails(tmp_path):
    model = tiny_timm()
    callback = cda.CalibrationCallback(1 / 0 for _ in range(1))
    with pytest.raises(RuntimeError, match=r"saved in .*division by zero"):
        trainer_with(callback, tmp_path, cda.CDATemperatureWrapper(model)).train()
    assert_close(load_file(tmp_path / "uncalibrated-1/model.safetensors"), dict(model.state_dict()), atol=0, rtol=0)


def test_the_check_leaves_the_training_as_it_was_and_an_iterator_unread(tmp_path):
    def weights(data):
        torch.manual_seed(0)
        model = torch.nn.Sequential(tiny_timm(), torch.nn.Dropout(0.5))
        callback = data and cda.CalibrationCallback(data)
        trainer = trainer_with(callback, tmp_path, cda.CDATemperatureWrapper(model))
        trainer.args.learning_rate = 0.05
        trainer.train()
        return model.state_dict()

    loader, plain = DataLoader(rows(seed=1), 4, shuffle=True), weights(None)
    assert_close(weights(loader), plain, atol=0, rtol=0)
    assert_close(weights(iter(loader)), plain, atol=0, rtol=0)
