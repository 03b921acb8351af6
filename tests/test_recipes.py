import json

import numpy as np
import pytest
from support.commands import ROOT, python
from support.data import picture, write_tagged
from support.runs import run

from cda_plugin.workflows import load_recipe

RECIPES = sorted(file for file in (ROOT / "recipes").rglob("*.yaml") if file.parent.name != "accelerate")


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
    elif file.stem == "corel5k":
        dataset = write_tagged(tmp_path / "data")
    if config.mode in ("finetune", "lora"):
        overrides.append("model=timm/resnet18.a1_in1k")
    if config.image_size > 32:
        overrides.append("image_size=70")
    if config.cifar_stem:
        overrides.append("model_args={layers: [1, 1, 1, 1], channels: [8, 8, 8, 8]}")
    distils = config.teacher or file.stem == "student"
    if distils:
        overrides.append(f"teacher={model_folder}")
    _, report = run(file, tmp_path / "out", "--dataset", dataset, *overrides, command="distill" if distils else "train")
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
