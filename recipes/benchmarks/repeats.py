"""Calibrate on rows that repeat one another: python recipes/benchmarks/repeats.py CIFAR100_LT

CIFAR100_LT is as for models.py. The model is a linear head on ResNet-50, which had no part in choosing constants.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from statistics import mean
from unittest import mock

import datasets
import timm
import torch
from common import print_table
from models import R50, pixels
from protocol import Case, first_rows, shuffled
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torchvision.transforms import v2

from cda_plugin.data.cuts import long_tail_sizes

SIZE, VIEWS, DRAWS = 96, 8, 5
IMAGES_BY_CLASSES = {10: 20, 100: 8}
AUGMENTATIONS = {
    "Near frames": v2.Compose([v2.RandomResizedCrop(SIZE, (0.85, 1), (0.95, 1.05)), v2.ColorJitter(0.1, 0.1)]),
    "Crops and flips": v2.Compose([v2.RandomResizedCrop(SIZE, (0.5, 1)), v2.RandomHorizontalFlip()]),
}


@cache
def backbone() -> torch.nn.Module:
    return timm.create_model(f"hf-hub:{R50}", True, num_classes=0).eval().to(memory_format=torch.channels_last)


@torch.no_grad()
def features(rows: datasets.Dataset, change: Callable[[Tensor], Tensor] = torch.clone) -> Tensor:
    batches = (torch.stack([*map(change, pixels(batch["img"], SIZE) / 255)]) for batch in rows.iter(32))
    return torch.cat([backbone()((batch - 0.45) / 0.225) for batch in batches])


def cases(data: datasets.DatasetDict, classes: int, images: int) -> Iterator[tuple[str, list[tuple[Case, Case]]]]:
    """For each kind of repeat, draws of all the rows and of one row for each image."""
    torch.manual_seed(0)
    step = 100 // classes
    data = data.filter(lambda label: label % step == 0, input_columns="fine_label", keep_in_memory=True)

    def labels_of(rows: datasets.Dataset) -> Tensor:
        return torch.tensor(list(rows["fine_label"])) // step

    counts, labels = long_tail_sizes(500, 100, 100)[::step], labels_of(data["test"])
    train = data["train"].select(
        first_rows(torch.arange(len(data["train"])), labels_of(data["train"]), counts.tolist())
    )
    head = LogisticRegression(max_iter=300).fit(features(train), labels_of(train))
    pool, scored = (
        first_rows(shuffled(len(labels), 0).flip(flip), labels, [n] * classes)
        for flip, n in (([], 2 * images), (0, 50))
    )

    def logits(rows: Tensor, change: Callable[[Tensor], Tensor] = torch.clone) -> Tensor:
        return torch.tensor(head.decision_function(features(data["test"].select(rows), change))).float()

    test, plain = logits(scored), logits(pool).expand(VIEWS, -1, -1)
    views = {name: torch.stack([logits(pool, each) for _ in range(VIEWS)]) for name, each in AUGMENTATIONS.items()}

    def draw(views: Tensor, seed: int) -> tuple[Case, ...]:
        rows = first_rows(shuffled(len(pool), seed), labels[pool], [images] * classes)
        return tuple(
            Case(views[:n, rows].flatten(0, 1), labels[pool][rows].repeat(n), counts, test, labels[scored])
            for n in (len(views), 1)
        )

    for name, each in {"No repeats": plain[:1], "Exact copies": plain, **views}.items():
        yield name, [draw(each, seed) for seed in range(DRAWS)]


def ungrouped(case: Case) -> float:
    with mock.patch("cda_plugin.calibration.repeats.find_groups", lambda scores: torch.arange(scores.rows)):
        return case.nll("auto")


def row(name: str, draws: list[tuple[Case, Case]]) -> list[str]:
    found = [[*map(case.nll, ("ts", "per-class", "auto")), ungrouped(case), once.nll("auto")] for case, once in draws]
    return [name, *(f"{mean(column):.3f}" for column in zip(*found, strict=True))]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    header = ["Rows", "ts", "per-class", "auto", "auto, without the search", "auto, told the groups"]
    for classes, images in IMAGES_BY_CLASSES.items():
        rows = (row(*each) for each in cases(datasets.load_dataset(sys.argv[1]), classes, images))
        print_table(f"Mean NLL of {DRAWS} draws: {classes} classes of {images} images, {VIEWS} times", header, rows)
