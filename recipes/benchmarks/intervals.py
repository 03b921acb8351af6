"""Whether the 95% intervals hold their level: python recipes/benchmarks/intervals.py [DRAWS]

The truth is each metric on two million rows. A cell is the coverage in %, then the interval's mean width over
the width needed: that of the narrowest `value +- d` which covers the truth in 95% of the draws.
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from common import print_table
from torch import Tensor

import cda_plugin as cda

COUNTS = torch.tensor([900, 500, 300, 150, 80, 50, 30, 15, 10, 5])
SIZES = (50, 500, 5000)
Model = Callable[[int, int], tuple[Tensor, Tensor]]


def softmax_model(sharpness: float, bias: float, rows: int, seed: int) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(10, [rows], generator=generator)
    truth = 2 * (torch.randn(rows, 10, generator=generator) + 2 * F.one_hot(labels, 10))
    return sharpness * truth + bias * COUNTS.log(), labels


def sigmoid_model(sharpness: float, bias: float, rows: int, seed: int) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(seed)
    truth = 2.5 * torch.randn(rows, 10, generator=generator) + torch.linspace(-1, -4, 10)
    return sharpness * truth + bias, torch.bernoulli(truth.sigmoid(), generator=generator).byte()


MODELS: dict[str, Model] = {
    "Softmax, calibrated": partial(softmax_model, 1, 0),
    "Softmax, a little overconfident": partial(softmax_model, 1.2, 0),
    "Softmax, overconfident and biased": partial(softmax_model, 2, 1),
    "Sigmoids, calibrated": partial(sigmoid_model, 1, 0),
    "Sigmoids, overconfident and biased": partial(sigmoid_model, 2, 1),
}


def truth_of(model: Model, calibrated: bool, rows: int = 2_000_000) -> dict[str, float]:
    logits, labels = model(rows, 10**6)
    found = cda.metrics.summary(logits=logits, labels=labels, class_counts=COUNTS)
    zero = [name for name in found if "ece" in name or name in ("sce", "tace")] if calibrated else []
    return {name: 0 if name in zero else value for name, value in found.items() if not name.startswith("classes")}


def coverage(model: Model, truth: dict[str, float], rows: int, draws: int) -> dict[str, tuple[float, float]]:
    samples = (model(rows, seed) for seed in range(draws))
    found = [
        cda.metrics.intervals(logits=z, labels=y, class_counts=COUNTS, multi_label=y.ndim == 2) for z, y in samples
    ]

    def judged(name: str) -> tuple[float, float]:
        value, low, high = np.array([each[name] for each in found if name in each]).T
        needed = 2 * np.quantile(abs(value - truth[name]), 0.95)
        return ((low <= truth[name]) & (truth[name] <= high)).mean(), (high - low).mean() / needed

    return {name: judged(name) for name in truth}


if __name__ == "__main__":
    for title, model in MODELS.items():
        truth = truth_of(model, title.endswith("calibrated"))
        columns = [coverage(model, truth, rows, int(sys.argv[1]) if sys.argv[1:] else 500) for rows in SIZES]
        lines = ([name, *(f"{100 * each[name][0]:.1f} / {each[name][1]:.2f}" for each in columns)] for name in truth)
        print_table(title, ["Metric", *(f"{rows:,} rows" for rows in SIZES)], lines)
