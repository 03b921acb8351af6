"""Run a page of the manual, on small stand-ins for the names and the files that it uses."""

import argparse
import re
import shlex
import shutil
from types import SimpleNamespace

import datasets
import numpy as np
import timm
import torch

from cda_plugin.data.sources import DataSource
from support.commands import ROOT, cda
from support.data import entangled_logits, picture, write_tagged
from support.models import tiny_processor, tiny_transformers
from support.trainer_runs import rows

# Appended to commands whose recipes would take minutes.
QUICK = {"train": "image_size=28", "distill": "max_steps=1 image_size=32 batch_size=4"}


def blocks(page):
    """The language and the text of each block of code."""
    return re.findall(r"^```(\S*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def _logits():
    """An overconfident model that favours its common classes, and whose classes leak into one another."""
    counts = torch.tensor([500.0, 50, 5])
    logits, labels, _ = entangled_logits(6000, 3)
    names = {"counts": counts, "tag_counts": counts, "train_labels": torch.arange(3).repeat_interleave(counts.long())}
    for split, own, truth in zip(("val", "test"), (2 * logits + counts.log()).chunk(2), labels.chunk(2), strict=True):
        names |= {f"{split}_logits": own, f"{split}_labels": truth}
        rare = (truth != 2) | (torch.arange(len(truth)) % 9 == 0)
        names |= {f"{split}_scores": own[rare, 2:], f"{split}_defects": (truth[rare] == 2).long()}
    kept = torch.rand(3000) < torch.tensor([0.125, 0.125, 1])[names["test_labels"]]  # shares of 0.1, 0.1 and 0.8
    tag_logits, multi_hot, _ = entangled_logits(4000, 3, multi_label=True)
    names |= dict(zip(("tag_logits", "new_tag_logits"), (2 * tag_logits + 3).chunk(2), strict=True))
    names |= dict(zip(("multi_hot", "new_multi_hot"), multi_hot.chunk(2), strict=True))
    return names | {"unlabelled_logits": names["test_logits"][kept]}


def _stand_ins(image_folder, model_folder):
    splits = {
        name: split.cast_column("image", datasets.Image())
        for name, split in DataSource(str(image_folder)).open().items()
    }
    return {
        **_logits(),
        **{name: rows(seed=seed) for seed, name in enumerate(["train_set", "val_set", "test_set"])},
        **dict.fromkeys(["tagged_set", "tagged_test_set"], rows("hot")),
        "train_loader": [(torch.randn(4, 3, 16, 16), torch.tensor([0, 0, 1, 2]))],
        "model": tiny_transformers(),
        "teacher": tiny_transformers(),
        "timm_model": timm.create_model(f"local-dir:{model_folder}", pretrained=True),
        "processor": tiny_processor(),
        "val_images": splits["test"],
        "dataset": {"train": splits["train"], "validation": splits["test"]},
        "image": picture([0], np.random.default_rng(0)),
    }


def _write_checkpoint(path):
    state = timm.create_model("resnet18", num_classes=3).state_dict()
    torch.save({"state_dict": state, "args": argparse.Namespace(model="resnet18", img_size=32)}, path)


def follow(page, image_folder, model_folder):
    """Run its Python blocks and `cda` lines in the working folder, and return the names that they leave."""
    files = {
        "me/model": lambda name: shutil.copytree(model_folder, name),
        "me/data": lambda name: shutil.copytree(image_folder, name),
        "me/field-images": lambda name: shutil.copytree(image_folder / "test", name),
        "me/tagged": write_tagged,
        "recipes/": lambda name: shutil.copytree(ROOT / name, name),
        "model_best.pth.tar": _write_checkpoint,
    }
    for name in filter(page.read_text(encoding="utf-8").__contains__, files):
        files[name](name)
    names = _stand_ins(image_folder, model_folder)
    for language, block in blocks(page):
        if language == "python":
            exec(block, names)
        for command, rest in re.findall(r"^cda (\w+)(.*)", block, re.MULTILINE):
            result = cda(command, *shlex.split(rest, comments=True), *QUICK.get(command, "").split())
            assert result.exit_code == 0, result.stderr
    return SimpleNamespace(**names)
