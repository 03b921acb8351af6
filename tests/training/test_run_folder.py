import shutil
import subprocess
import sys
import time

import pytest
from support.commands import cda, environment, python
from support.runs import outcome
from torch.testing import assert_close

from cda_plugin.training.checkpoint import load_checkpoint


def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(recipe, tmp_path):
    model = ["model=resnet18", "model_args={layers: [1, 1, 1, 1], channels: [8, 8, 8, 8], drop_rate: 0.2}"]
    arguments = [
        "-m",
        "cda_plugin",
        "train",
        recipe,
        *model,
        "optimizer=adamw",
        "epochs=60",
        "checkpoint_seconds=0",
        "--output",
    ]
    python(*arguments, tmp_path / "whole")
    checkpoint = tmp_path / "killed/checkpoint.safetensors"
    with subprocess.Popen([sys.executable, *arguments, tmp_path / "killed"], env=environment()) as process:
        while not checkpoint.exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert 0 < load_checkpoint(checkpoint)["step"] < 180
    assert "'lr' differ" in cda(*arguments[2:], tmp_path / "killed", "lr=1").stderr
    python(*arguments, tmp_path / "killed")
    assert_close(outcome(tmp_path / "killed")[0], outcome(tmp_path / "whole")[0], atol=0, rtol=0)
    assert {file.name for file in (tmp_path / "killed").iterdir()} == {
        "model",
        "predictions.npz",
        "recipe.yaml",
        "report.html",
        "per_class.csv",
        "report.json",
    }


def test_a_users_own_recipe_in_the_output_folder_is_left_alone(recipe):
    text = recipe.read_text()
    assert "not empty" in cda("train", recipe, "--output", recipe.parent).stderr
    assert recipe.read_text() == text


@pytest.mark.parametrize(
    "change",
    [
        lambda data: [(data / split / "cat").rename(data / split / "fox") for split in ("train", "test")],
        lambda data: (data / "train/cat/0.png").rename(data / "train/dog/moved.png"),
        lambda data: shutil.copy(data / "train/dog/0.png", data / "train/cat/0.png"),
    ],
)
def test_resuming_on_other_data_stops_and_loses_nothing(recipe, image_folder, tmp_path, monkeypatch, change):
    data = shutil.copytree(image_folder, tmp_path / "data")
    arguments = ["train", recipe, "--dataset", data, "--output", tmp_path / "out"]
    with monkeypatch.context() as patch:
        patch.setattr("cda_plugin.workflows.training.fit_and_score", lambda *_: sys.exit(9))
        assert cda(*arguments).exit_code == 9
    change(data)
    assert "training images, labels or classes differ" in cda(*arguments).stderr
    shutil.rmtree(data)
    shutil.copytree(image_folder, data)
    assert cda(*arguments).exit_code == 0


def test_a_second_run_in_the_same_folder_stops(recipe, tmp_path, monkeypatch):
    arguments, second = ["train", recipe, "--output", tmp_path / "out"], []
    monkeypatch.setattr("cda_plugin.training.loop.Loop.run", lambda _: second.append(cda(*arguments).stderr))
    assert cda(*arguments).exit_code == 0
    assert "Another run is writing" in second[0]
