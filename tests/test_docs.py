"""Run the manual: each Python block, and each `cda` line, on small stand-ins for the names that it uses."""

import re
import shlex
import shutil

import datasets
import numpy as np
import pytest
import torch
from support.commands import ROOT, cda
from support.data import long_tailed_logits, picture
from support.models import tiny_processor, tiny_timm, tiny_transformers
from support.trainer_runs import rows

import cda_plugin
from cda_plugin.data.sources import DataSource
from cda_plugin.export.hub import Destination
from cda_plugin.workflows import TrainConfig

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *sorted((ROOT / "cda_plugin").rglob("README.md"))]
QUICK = {"train": "max_steps=1 image_size=28 batch_size=4", "distill": "max_steps=1 batch_size=4"}


def stand_ins(image_folder):
    logits, labels, counts = long_tailed_logits(200, 3)
    splits = {
        name: split.cast_column("image", datasets.Image())
        for name, split in DataSource(str(image_folder)).open().items()
    }
    return {
        **dict.fromkeys(["val_logits", "test_logits", "unlabelled_logits", "tag_logits"], logits),
        **dict.fromkeys(["train_labels", "val_labels", "test_labels"], labels),
        **dict.fromkeys(["counts", "tag_counts"], counts),
        **{name: rows(seed=seed) for seed, name in enumerate(["train_set", "val_set", "test_set"])},
        **dict.fromkeys(["tagged_set", "tagged_test_set"], rows("hot")),
        "multi_hot": torch.bernoulli(logits.sub(8).sigmoid()),
        "train_loader": [(torch.randn(4, 3, 16, 16), labels[:4])],
        "model": tiny_transformers(),
        "teacher": tiny_transformers(),
        "timm_model": tiny_timm(),
        "processor": tiny_processor(),
        "val_images": splits["test"],
        "dataset": {"train": splits["train"], "validation": splits["test"]},
        "image": picture([0], np.random.default_rng(0)),
    }


@pytest.mark.filterwarnings("ignore::cda_plugin.CalibrationWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_the_page_runs_and_its_links_lead_somewhere(page, image_folder, model_folder, tmp_path, monkeypatch):
    copies = {
        "me/model": model_folder,
        "me/data": image_folder,
        "me/field-images": image_folder / "test",
        "recipes": ROOT / "recipes",
    }
    for name, folder in copies.items():
        shutil.copytree(folder, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Destination, "checked", lambda self: self)  # test_hub.py does the real uploads
    monkeypatch.setattr(Destination, "push", lambda *_, **__: "the commit's URL")
    names, text = stand_ins(image_folder), page.read_text(encoding="utf-8")
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, names)
        for command, rest in re.findall(r"^cda (\w+)(.*)", block, re.MULTILINE):
            result = cda(command, *shlex.split(rest, comments=True), *QUICK.get(command, "").split())
            assert result.exit_code == 0, result.stderr
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists()


def test_every_public_name_and_recipe_key_is_documented():
    api, recipes = ((ROOT / "docs" / page).read_text(encoding="utf-8") for page in ("api.md", "recipes.md"))
    assert [
        name
        for name in [*cda_plugin.__all__, *cda_plugin.metrics.__all__, *cda_plugin.losses.__all__]
        if name not in api and name != "__version__"
    ] == []
    assert [key for key in TrainConfig.model_fields if f"`{key}`" not in recipes] == []
