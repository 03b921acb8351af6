"""Train the models that `auto`'s constants were chosen and confirmed on, and save their test logits.

python recipes/benchmarks/models.py CIFAR100_LT FOLDER

CIFAR100_LT is CIFAR-100 with a training split at ratio 10. Heads see its first rows of each class, at ratio
100. Models named `dev-` were used to choose constants, and those named `new-` only to confirm them.
"""

import sys
from functools import cache
from pathlib import Path

import datasets
import numpy as np
import timm
import torch
import torch.nn.functional as F
import transformers
from PIL import Image
from torch import Tensor, nn

from cda_plugin.data.cuts import long_tail_sizes

R18, R50 = "timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"
SMALL, BASE = "facebook/dinov2-small", "facebook/dinov2-base"
HEADS = {
    "dev-r50-linear": (R50, {}),
    "dev-r18-mlp-ls": (R18, {"hidden": 256, "smoothing": 0.1}),
    "dev-dinos-linear": (SMALL, {}),
    "dev-dinos-bs": (SMALL, {"balanced": True, "epochs": 10}),
    "dev-r18-20merged": (R18, {"merge": 20, "hidden": 128}),
    "dev-r50-10": (R50, {"classes": 10, "epochs": 100}),
    "dev-dinos-10shift": (SMALL, {"merge": 10, "hidden": 64, "shift": 0.5}),
    "dev-r18-30": (R18, {"classes": 30, "epochs": 60}),
    "dev-r50-4merged": (R50, {"merge": 4, "hidden": 64}),
    "new-dinob-linear": (BASE, {}),
    "new-dinob-mlp": (BASE, {"hidden": 256, "epochs": 15}),
    "new-dinob-8shift": (BASE, {"merge": 8, "hidden": 64, "shift": 0.5, "epochs": 10}),
    "new-dinob-40": (BASE, {"classes": 40}),
}
CNNS = {"dev-cnn-r10": (32, 12, 0), "new-cnn-r10-wide": (48, 14, 1)}
Saved = tuple[Tensor, Tensor, Tensor]


def pixels(images: list[Image.Image], size: int) -> Tensor:
    arrays = [np.array(image.resize((size, size), Image.BICUBIC)) for image in images]
    return torch.tensor(np.stack(arrays)).permute(0, 3, 1, 2).float()


@cache
@torch.no_grad()
def features(backbone: str, split: str) -> tuple[Tensor, Tensor]:
    rows = DATA[split]
    labels = torch.tensor(list(rows["fine_label"]))
    if split == "train":
        firsts = [(labels == c).nonzero()[:size, 0] for c, size in enumerate(long_tail_sizes(500, 100, 100))]
        kept = torch.cat(firsts).sort().values
        rows, labels = rows.select(kept.numpy()), labels[kept]
    is_timm = backbone.startswith("timm")
    model = (
        timm.create_model(f"hf-hub:{backbone}", True, num_classes=0)
        if is_timm
        else transformers.AutoModel.from_pretrained(backbone)
    )
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    model, parts = model.eval().bfloat16(), []
    for batch in rows.iter(16):
        output = model(((pixels(batch["img"], 160 if is_timm else 224) / 255 - mean) / std).bfloat16())
        tokens = None if is_timm else output.last_hidden_state
        parts.append((output if is_timm else torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)).float())
    return torch.cat(parts), labels


def head(
    backbone: str, classes: int = 0, merge: int = 100, hidden: int = 0, epochs: int = 30, smoothing: float = 0,
    balanced: bool = False, shift: float = 0,
) -> Saved:  # fmt: skip
    """`classes` keeps a random few, `merge` joins neighbours, and `shift` moves the test features by class."""
    (train, labels), (test, test_labels) = features(backbone, "train"), features(backbone, "test")
    torch.manual_seed(0)
    new_id = torch.arange(100) * merge // 100
    if classes:
        new_id = torch.full([100], -1).index_put([torch.randperm(100)[:classes].sort().values], torch.arange(classes))
    train, test = train[new_id[labels] >= 0], test[new_id[test_labels] >= 0]
    labels, test_labels = (new_id[each][new_id[each] >= 0] for each in (labels, test_labels))
    counts, width = labels.bincount(), train.shape[1]
    layers = [nn.Linear(width, hidden), nn.ReLU()] if hidden else []
    model = nn.Sequential(*layers, nn.Linear(hidden or width, len(counts)))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0.05)
    for rows in (rows for _ in range(epochs) for rows in torch.randperm(len(labels)).split(256)):
        optimizer.zero_grad()
        logits = model(train[rows]) + balanced * counts.log()
        F.cross_entropy(logits, labels[rows], label_smoothing=smoothing).backward()
        optimizer.step()
    if shift:
        test = (
            test * (1 + shift * torch.randn(width))
            + shift * train.std(0) * torch.randn(len(counts), width)[test_labels]
        )
    return model(test).detach(), test_labels, counts


def cnn(width: int, epochs: int, seed: int) -> Saved:
    (train, labels), (test, test_labels) = (
        (pixels(list(DATA[split]["img"]), 32) / 64 - 2, torch.tensor(list(DATA[split]["fine_label"])))
        for split in ("train", "test")
    )
    torch.manual_seed(seed)
    widths, layers = [3, width, 2 * width, 4 * width, 6 * width], []
    for before, after in zip(widths, widths[1:], strict=False):  # noqa: RUF007
        layers += [
            nn.Conv2d(before, after, 3, padding=1, bias=False),
            nn.MaxPool2d(2),
            nn.BatchNorm2d(after),
            nn.ReLU(),
        ]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 100))
    optimizer = torch.optim.AdamW(model.to(memory_format=torch.channels_last).parameters(), 4e-3, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=epochs * -(-len(labels) // 128))
    for rows in (rows for _ in range(epochs) for rows in torch.randperm(len(labels)).split(128)):
        batch = train[rows].flip(3) if torch.rand(()) < 0.5 else train[rows]
        with torch.autocast("cpu", torch.bfloat16):
            loss = F.cross_entropy(model(batch.roll(torch.randint(-3, 4, [2]).tolist(), (2, 3))), labels[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return torch.cat([model.eval()(batch).detach() for batch in test.split(250)]), test_labels, labels.bincount()


if __name__ == "__main__":
    DATA, folder = datasets.load_dataset(sys.argv[1]), Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    for name in [*HEADS, *CNNS]:
        logits, labels, counts = head(HEADS[name][0], **HEADS[name][1]) if name in HEADS else cnn(*CNNS[name])
        np.savez(folder / f"{name}.npz", logits=logits, labels=labels, class_counts=counts)
