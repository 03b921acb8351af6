import json
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
import torchvision.transforms.functional as TF
from safetensors.torch import load_file
from support.commands import ROOT, cda, environment, python
from support.data import picture, write_tagged
from support.models import TINY_VIT, tiny_processor, tiny_transformers
from torch.testing import assert_close

from cda_plugin import fit_calibration
from cda_plugin.data.augment import Draw, SmallImages
from cda_plugin.data.cuts import divide, long_tail_sizes, take_per_class
from cda_plugin.workflows import load_recipe, train
from cda_plugin.workflows.checkpoint import load_checkpoint
from cda_plugin.workflows.objective import Distillation, load_teacher
from cda_plugin.workflows.training_data import open_training_data

RECIPES = sorted(file for file in (ROOT / "recipes").rglob("*.yaml") if file.parent.name != "accelerate")


@pytest.fixture
def recipe(tmp_path, image_folder):
    settings = {
        "dataset": str(image_folder),
        "model": "vit_tiny_patch16_224",
        "model_args": TINY_VIT,
        "mode": "scratch",
    }
    settings |= {
        "image_size": 16,
        "epochs": 3,
        "batch_size": 11,
        "optimizer": "momentum",
        "lr": 0.02,
        "eval_batch_size": 4,
    }
    (tmp_path / "recipe.yaml").write_text(json.dumps(settings))
    return tmp_path / "recipe.yaml"


def outcome(folder):
    return load_file(folder / "model/model.safetensors"), json.loads((folder / "report.json").read_text())


def run(recipe, output, *overrides, command="train"):
    result = cda(command, recipe, "--output", output, *overrides)
    assert result.exit_code == 0, result.stderr
    return outcome(output)


def test_the_standard_long_tail_sizes():
    assert [int(long_tail_sizes(500, 100, ratio).sum()) for ratio in (10, 50, 100)] == [19573, 12608, 10847]
    assert [int(long_tail_sizes(5000, 10, ratio).sum()) for ratio in (10, 50, 100)] == [20431, 13996, 12406]
    labels = torch.arange(80) % 4
    assert labels[take_per_class(labels, long_tail_sizes(20, 4, 10, "step"), 0)].bincount().tolist() == [
        20,
        20,
        2,
        2,
    ]
    part, rest = divide(labels, 0.25, 0)
    assert labels[part].bincount().tolist() == [5] * 4
    assert sorted([*part, *rest]) == list(range(80))


def test_small_image_batches_are_torchvisions_crops_and_flips():
    pixels, mean, std = (
        torch.randint(256, (3, 6, 5, 3), dtype=torch.uint8),
        torch.rand(3),
        torch.rand(3) + 0.5,
    )
    batch = SmallImages(pixels, mean, std, padding=1, flip=True)[Draw(torch.full([18], 1), torch.arange(18))]
    padded = TF.pad(pixels[1].permute(2, 0, 1), 1) / 255
    crops = [
        TF.crop(view, top, left, 6, 5)
        for view in (padded, TF.hflip(padded))
        for left in range(3)
        for top in range(3)
    ]
    assert_close(batch, TF.normalize(torch.stack(crops), mean, std))


@pytest.mark.parametrize("overrides", [[], ["calibration_from_train=0.3", "long_tail_ratio=2"]])
def test_no_row_has_two_roles(recipe, overrides):
    _, splits = open_training_data(load_recipe(recipe, overrides, output="unused"))
    images = [image for split in splits.all for image in split.dataset["image"]]
    assert len(splits.all) == 3
    assert len(images) == len(set(images))


@pytest.mark.parametrize("overrides", [["method=ts"], ["method=ts", "auto_augment=rand-m5", "loss=cda-ls"]])
def test_processes_and_accumulation_change_nothing(recipe, tmp_path, overrides):
    weights, report = run(recipe, tmp_path / "one", *overrides)
    python("-m", "cda_plugin", "train", recipe, "--output", tmp_path / "two", *overrides, processes=2)
    for other_weights, other in (
        outcome(tmp_path / "two"),
        run(recipe, tmp_path / "parts", "accumulation_steps=3", *overrides),
    ):
        assert_close(other_weights, weights, atol=1e-5, rtol=0)
        assert other["splits"] == report["splits"]
        assert other["before"] == pytest.approx(report["before"], abs=1e-6)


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
        "report.json",
    }


def test_a_users_own_recipe_in_the_output_folder_is_left_alone(recipe):
    text = recipe.read_text()
    assert "not empty" in cda("train", recipe, "--output", recipe.parent).stderr
    assert recipe.read_text() == text


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(recipe, tmp_path, monkeypatch):
    steps = iter([1.0] * 4 + [torch.nan] * 99)
    monkeypatch.setattr(
        "cda_plugin.workflows.training.label_loss", lambda *_: lambda logits, _: logits.mean() * next(steps)
    )
    with pytest.raises(ValueError, match="not finite by step 6"):
        train(load_recipe(recipe, output=tmp_path / "out", checkpoint_seconds=0))
    state = load_checkpoint(tmp_path / "out/checkpoint.safetensors")
    assert state["step"] == 3
    assert all(weight.isfinite().all() for weight in state["model"].values())


@pytest.mark.parametrize("mode", ["head", "finetune"])
def test_a_pretrained_transformers_model_gets_a_new_head(recipe, tmp_path, mode):
    tiny_transformers(7).save_pretrained(tmp_path / "base")
    tiny_processor().save_pretrained(tmp_path / "base")
    weights, _ = run(recipe, tmp_path / "out", "--model", tmp_path / "base", "model_args={}", f"mode={mode}")
    base = load_file(tmp_path / "base/model.safetensors")
    assert len(weights["classifier.bias"]) == 3
    assert all(torch.equal(weights[name], base[name]) for name in base if "classifier" not in name) == (
        mode == "head"
    )


@pytest.mark.parametrize("temperature", ["2", "optimal", "cda-optimal"])
def test_the_teachers_classes_are_matched_by_name_and_its_temperature_is_held_out(
    recipe, model_folder, temperature
):
    config = load_recipe(recipe, teacher=model_folder, temperature=temperature, output="unused")
    source, splits = open_training_data(config)
    teacher, columns = load_teacher(config, source)
    distil = Distillation.prepare(config, source, splits, teacher.adapter, teacher, columns)
    images, to_folder_order = torch.randn(4, 3, 16, 16), [2, 0, 1]
    assert distil(teacher.wrapper(images)[:, to_folder_order], images, None) == pytest.approx(0, abs=1e-6)
    assert distil(teacher.wrapper(images), images, None) > 0.1
    held_out = (
        teacher.logits(splits.calibration)[0][:, to_folder_order],
        splits.calibration.labels(source.codec),
    )
    optimal = fit_calibration(*held_out, method="ts").temperature
    expected = {
        "2": torch.tensor([2.0]),
        "optimal": optimal,
        "cda-optimal": optimal + torch.tensor([24, 10, 4]) / 240,
    }
    assert_close(distil.loss.temperature, expected[temperature])


def test_distill_needs_a_teacher(recipe, tmp_path):
    assert "'teacher' is missing" in cda("distill", recipe, "--output", tmp_path / "none").stderr


def write_official_layout(folder, name):
    rng = np.random.default_rng(0)
    for split, sizes in (("train", (9, 4, 2)), ("val", (3, 3, 3)), ("test", (3, 3, 3))):
        lines = []
        for label, size in enumerate(sizes):
            (folder / split / f"n0{label}").mkdir(parents=True)
            for number in range(size):
                picture([label], rng, 90).save(folder / split / f"n0{label}" / f"n0{label}_{number}.JPEG")
                lines.append(f"{split}/n0{label}/n0{label}_{number}.JPEG {label}\n")
        (folder / f"{name}_LT_{split}.txt").write_text("".join(lines))
    return folder


@pytest.mark.parametrize("file", RECIPES, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_every_recipe_runs_for_a_few_steps(file, image_folder, model_folder, tmp_path):
    config = load_recipe(file, dataset=image_folder)
    dataset, overrides = image_folder, ["max_steps=2", "batch_size=4"]
    if file.stem in ("imagenet-lt", "places-lt"):
        dataset = write_official_layout(tmp_path / "data", file.stem[:-3].title())
    elif config.loss == "bce":
        dataset = write_tagged(tmp_path / "data")
    if config.mode == "finetune":
        overrides.append("model=timm/resnet18.a1_in1k")
    if config.image_size > 32:
        overrides.append("image_size=70")
    if config.cifar_stem:
        overrides.append("model_args={layers: [1, 1, 1, 1], channels: [8, 8, 8, 8]}")
    if config.teacher:
        overrides.append(f"teacher={model_folder}")
    _, report = run(
        file,
        tmp_path / "out",
        "--dataset",
        dataset,
        *overrides,
        command="distill" if config.teacher else "train",
    )
    assert (report["method"], report["export"]) == (config.method, "folded")
    assert load_recipe(tmp_path / "out/recipe.yaml").max_steps == 2


@pytest.mark.parametrize("file", sorted((ROOT / "recipes/accelerate").iterdir()), ids=lambda file: file.stem)
def test_accelerate_reads_the_hardware_configs(file):
    from accelerate.commands.config.config_args import load_config_from_file

    assert load_config_from_file(str(file)).mixed_precision == "bf16"


def test_the_table_command_skips_finished_runs(tmp_path):
    for seed, accuracy in ((0, 0.2), (1, 0.4)):
        for recipe in ("ce", "ls", "cda-ls"):
            folder = tmp_path / "cifar100-lt-100" / recipe / f"seed-{seed}"
            folder.mkdir(parents=True)
            (folder / "report.json").write_text(
                json.dumps({"methods": {}, "before": {"accuracy": accuracy, "ece": 0, "uce": 0}})
            )
            np.savez(folder / "predictions.npz", test_logits=np.eye(2), test_labels=[0, 1])
    python(
        ROOT / "recipes/paper/tables.py",
        "--output",
        tmp_path,
        "--tables",
        2,
        "--data",
        "cifar100-lt-100",
        "--seeds",
        0,
        1,
    )
    assert "| CDA-LS | 30.0 ± 14.1 (37.9) |" in (tmp_path / "tables.md").read_text()
    assert (tmp_path / "figure-2-cifar100-lt-100.png").exists()
