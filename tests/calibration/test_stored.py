import json

import pytest
import torch
from torch.testing import assert_close

import cda_plugin as cda
from cda_plugin.task import Task


def whole():
    return cda.Calibration(
        [1, 2, 3], [0, 1, -1], mixing=torch.randn(3, 3), prior=[0.5, 0.3, 0.2], task=Task(("猫", "b\n", "c"), False),
        fitted_rows=torch.tensor([2**62 + 1, 5]), fingerprint="abc",
    )  # fmt: skip


@pytest.mark.parametrize("name", ["", "mine.json", "no-suffix"])
def test_everything_survives_saving(name, tmp_path):
    calibration = whole()
    calibration.save(tmp_path / name)
    loaded = cda.Calibration.load(tmp_path / name)
    assert_close(loaded.state_dict(), calibration.state_dict(), atol=0, rtol=0)
    assert (loaded.class_names, loaded.fingerprint) == (["猫", "b\n", "c"], "abc")


def test_halves_of_different_saves_and_newer_files_are_refused(tmp_path):
    for name in "ab":
        whole().save(tmp_path / f"{name}.json")
    (tmp_path / "a.safetensors").replace(tmp_path / "b.safetensors")
    (tmp_path / "c.json").write_text(json.dumps({"format_version": 3}))
    for name, message in {"a": "Copy both files", "b": "was not saved with", "c": r"version 3.*Upgrade"}.items():
        with pytest.raises(cda.InputError, match=message):
            cda.Calibration.load(tmp_path / f"{name}.json")


def test_a_calibration_is_frozen():
    with pytest.raises(AttributeError, match="frozen"):
        whole().bias = torch.zeros(3)
