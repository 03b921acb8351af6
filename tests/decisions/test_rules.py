"""Rules travel with the probabilities that they were fitted on, and with no others."""

import re

import pytest
import torch
from support.data import swatch_split, swatches
from support.models import palette, palette_model, palette_processor

import cda_plugin as cda

COLOURS = (palette(4) + 1.5) / 4


@pytest.fixture
def wrapper():
    wrapped = cda.CDATemperatureWrapper(palette_model(COLOURS, "abcd"), image_processor=palette_processor())
    return wrapped.fit(swatch_split(COLOURS, "abcd", 100), coverage=0.95, precision=0.9)


def test_they_are_saved_loaded_and_applied_by_the_cards_own_lines(wrapper, tmp_path):
    wrapper.save_pretrained(tmp_path / "model")
    blank = cda.CDATemperatureWrapper(wrapper.model)
    blank.load_state_dict(wrapper.state_dict())
    images = [image for colour in COLOURS for image in swatches(colour, 100, seed=5)]
    logits = wrapper(**palette_processor()(images, return_tensors="pt")).logits
    names, card = {"image": images}, (tmp_path / "model/README.md").read_text()
    for block in re.findall(r"```python\n(.*?)```", card, re.DOTALL):
        exec(block.replace("path/to/model", (tmp_path / "model").as_posix()), names)
    for twin in (wrapper, blank, cda.CDATemperatureWrapper.from_pretrained(tmp_path / "model")):
        assert torch.equal(twin.rules["shortlist"](logits=logits), names["shortlist"])
        assert torch.equal(twin.rules["acceptance"](logits=logits), names["accepted"])
        assert twin.rules["shortlist"].settings["coverage"] == 0.95
    labels = torch.arange(4).repeat_interleave(100)
    assert 0.9 < names["shortlist"][range(400), labels].float().mean() < 0.99
    assert 0.1 < names["accepted"].float().mean() < 1
    assert (logits.argmax(1) == labels)[names["accepted"]].float().mean() > 0.88


def test_a_new_prior_or_a_new_fit_drops_them(wrapper, tmp_path):
    wrapper.with_prior([9, 1, 1, 1]).save_pretrained(tmp_path / "model")
    assert not cda.Calibration.load(tmp_path / "model").rules
    assert "thresholds" not in (tmp_path / "model/README.md").read_text()
    assert wrapper.rules
    assert not wrapper.fit(swatch_split(COLOURS, "abcd", 10)).rules


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ({"logits": [[1.0, 2]]}, "there are 4 classes"),
        ({"probs": [[3.0, 0, 0, 0]]}, "pass them as logits="),
        ({"logits": [[torch.nan, 0, 0, 0]]}, "NaN"),
        ({}, "exactly one"),
    ],
)
def test_wrong_scores_are_refused(wrapper, scores, message):
    with pytest.raises(cda.InputError, match=message):
        wrapper.rules["shortlist"](**scores)
