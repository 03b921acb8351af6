"""What release 0.1.0 stored opens whole. The fixtures and their outputs were written by that release."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support.commands import refusal, reported
from support.models import tiny_timm
from torch.testing import assert_close

import cda_plugin as cda
from cda_plugin.workflows import load_recipe, train

FIXTURES = Path(__file__).parent / "fixtures"
OUTPUTS = json.loads((FIXTURES / "outputs-v1.json").read_text())
PIXELS = torch.stack([torch.linspace(-1, 1, 768), torch.linspace(0, 40, 768).sin()]).view(2, 3, 16, 16)


def answers(model, multi_label=False):
    logits = getattr(output := model(PIXELS), "logits", output)
    return logits.sigmoid() if multi_label else logits.softmax(1)


@pytest.mark.parametrize("name", ["export-v1", "tags-v1"])
def test_an_export_gives_its_old_outputs_also_after_saving_again(name, tmp_path):
    stored, old = (
        json.loads((FIXTURES / name / "calibration.json").read_text()),
        cda.CDATemperatureWrapper.from_pretrained(FIXTURES / name),
    )
    old.save_pretrained(tmp_path)
    for wrapper in (old, cda.CDATemperatureWrapper.from_pretrained(tmp_path)):
        for key in stored.keys() - {"format_version", "placement"}:
            value = getattr(wrapper.calibration, key)
            assert (value.tolist() if isinstance(value, torch.Tensor) else value) == stored[key]
        models = {"calibrated": wrapper, "uncalibrated": wrapper.model}
        for kind, expected in OUTPUTS[name].items():
            model = models.get(kind) or wrapper.with_prior([7, 2, 1])
            assert_close(answers(model, stored["multi_label"]), torch.tensor(expected))
        assert wrapper.calibration.class_names == ["cat", "dog", "eel"]


def test_a_trainer_checkpoint_of_a_wrapper_loads():
    wrapper = cda.CDATemperatureWrapper(tiny_timm()).eval()
    wrapper.load_state_dict(load_file(FIXTURES / "trainer-checkpoint-v1.safetensors"))
    assert_close(answers(wrapper), torch.tensor(OUTPUTS["export-v1"]["calibrated"]))


def keys_of(report, path=()):
    nested = (keys_of(value, (*path, key)) for key, value in report.items() if isinstance(value, dict))
    return {(*path, key) for key in report}.union(*nested)


def test_saved_predictions_give_the_old_report_and_are_not_calibrated_twice(tmp_path):
    run = FIXTURES / "calibrate-v1"
    old, inputs = (json.loads((run / "report.json").read_text()), ["--model", run / "model", "--method", "bcts"])
    new = reported("calibrate", tmp_path / "out", *inputs, "--predictions", run / "predictions.npz")
    assert keys_of(old) <= keys_of(new)
    for part in ("before", "after"):
        assert {name: new[part][name] for name in old[part]} == pytest.approx(old[part], abs=1e-5)
    assert_close(*(load_file(each / "model/model.safetensors") for each in (run, tmp_path / "out")), atol=1e-4, rtol=0)

    saved, calibration = dict(np.load(run / "predictions.npz")), cda.Calibration.load(run / "model")
    np.savez(tmp_path / "after.npz", **saved | {key: calibration(saved[key]) for key in ("val_logits", "test_logits")})
    assert "calibrated already" in refusal(
        "calibrate", tmp_path / "no", *inputs, "--predictions", tmp_path / "after.npz"
    )


@pytest.mark.filterwarnings("ignore::cda_plugin.CalibrationWarning")
@pytest.mark.parametrize("name", ["run-v1", "head-run-v1"])
def test_an_unfinished_run_ends_as_it_would_have(name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "copy"))
    report = train(load_recipe(f"{name}/recipe.yaml"))
    assert {key: report.before[key] for key in OUTPUTS[name]} == pytest.approx(OUTPUTS[name], abs=2e-3)
