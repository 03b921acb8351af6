"""How saved logits are divided into rows to calibrate on and rows to score."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import cda_plugin as cda

SETTINGS = ("50/class", "5/class", "long-tailed")


class Case(NamedTuple):
    logits: Tensor
    labels: Tensor
    counts: Tensor | None
    test_logits: Tensor
    test_labels: Tensor
    prior: str | None = "uniform"

    def fitted(self, method: str) -> cda.Calibration:
        return cda.fit_calibration(self.logits, self.labels, self.counts, method, self.prior, self.labels.ndim == 2)

    def nll(self, method: str) -> float:
        return cda.metrics.nll(logits=self.fitted(method)(self.test_logits), labels=self.test_labels)


def load(file: Path) -> tuple[Tensor, Tensor, Tensor | None]:
    arrays = np.load(file)
    counts = torch.tensor(arrays["class_counts"]) if "class_counts" in arrays else None
    return torch.tensor(arrays["logits"]).float(), torch.tensor(arrays["labels"]).long(), counts


def shuffled(rows: int, seed: int) -> Tensor:
    return torch.randperm(rows, generator=torch.Generator().manual_seed(seed))


def first_rows(order: Tensor, labels: Tensor, sizes: list[int]) -> Tensor:
    return torch.cat([order[labels[order] == class_id][:size] for class_id, size in enumerate(sizes)])


def split(logits: Tensor, labels: Tensor, counts: Tensor, setting: str, seed: int | None) -> Case:
    """Each class's first rows calibrate and its last 50 are scored, in file order or a seeded one."""
    order = torch.arange(len(labels)) if seed is None else shuffled(len(labels), seed)
    tail = [max(1, int(50 * count / counts.max())) for count in counts]
    sizes = tail if setting == "long-tailed" else [int(setting.partition("/")[0])] * len(counts)
    fitted, scored = first_rows(order, labels, sizes), first_rows(order.flip(0), labels, [50] * len(counts))
    return Case(logits[fitted], labels[fitted], counts, logits[scored], labels[scored])


def halves(logits: Tensor, labels: Tensor, seed: int) -> Case:
    """Random halves, with no counts and no target prior."""
    fitted, scored = shuffled(len(labels), seed).chunk(2)
    return Case(logits[fitted], labels[fitted], None, logits[scored], labels[scored], None)


def simulated(classes: int, separation: float, rows: int = 20_000) -> tuple[Tensor, Tensor, None]:
    """A balanced model that is exactly calibrated."""
    generator = torch.Generator().manual_seed(classes)
    labels = torch.randint(classes, (rows,), generator=generator)
    return (
        separation * (torch.randn(rows, classes, generator=generator) + separation * F.one_hot(labels)),
        labels,
        None,
    )


def corel_cases(data: Path) -> dict[str, Case]:
    keys = ("val_logits", "val_labels", "class_counts", "test_logits", "test_labels")
    files = {head: np.load(data / f"logits/corel5k-{head}.npz") for head in ("asl", "bce")}
    return {head: Case(*(torch.tensor(arrays[key]) for key in keys), None) for head, arrays in files.items()}
