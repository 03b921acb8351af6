"""Whether the 95% intervals hold their level: python recipes/benchmarks/intervals.py [DRAWS]

The truth is each metric on two million rows. A cell is the coverage in %, then the interval's mean width over
the width needed: that of the narrowest `value +- d` which covers the truth in 95% of the draws.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from common import print_table
from torch import Tensor

import cda_plugin as cda

COUNTS = torch.tensor([900, 500, 300, 150, 80, 50, 30, 15, 10, 5])
SIZES = (50, 500, 5000)
RATES = torch.tensor([0.4, 0.05, 0.2, 0.03, 0.3, 0.02, 0.1, 0.01, 0.1, 0.02])


class Model(NamedTuple):
    draw: Callable[[int, int], tuple[Tensor, Tensor]]
    target_prior: str | Tensor | None = None

    def rows(self, count: int, seed: int) -> dict[str, Any]:
        logits, labels = self.draw(count, seed)
        return {"logits": logits, "labels": labels, "multi_label": labels.ndim == 2, "target_prior": self.target_prior}


def softmax_model(sharpness: float, bias: float, rows: int, seed: int, tail: bool = False) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(seed)
    if tail:  # the commonest class has 13 times the rows of the rarest
        labels = torch.multinomial(COUNTS.sqrt(), rows, replacement=True, generator=generator)
    else:
        labels = torch.randint(10, [rows], generator=generator)
    truth = 2 * (torch.randn(rows, 10, generator=generator) + 2 * F.one_hot(labels, 10))
    return sharpness * truth + bias * COUNTS.log(), labels


def sigmoid_model(sharpness: float, bias: float, rows: int, seed: int) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(seed)
    truth = 2.5 * torch.randn(rows, 10, generator=generator) + torch.linspace(-1, -4, 10)
    return sharpness * truth + bias, torch.bernoulli(truth.sigmoid(), generator=generator).byte()


def shifted_tags(sharpness: float, bias: float, rows: int, seed: int) -> tuple[Tensor, Tensor]:
    """The probabilities are meant for `RATES`, which are up to six times higher or lower than these rows' own."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.bernoulli(torch.linspace(0.3, 0.03, 10).expand(rows, -1), generator=generator)
    truth = 2 * torch.randn(rows, 10, generator=generator) + 4 * labels - 2 + RATES.logit()
    return sharpness * truth + bias, labels.byte()


MODELS = {
    "Softmax, calibrated": Model(partial(softmax_model, 1, 0)),
    "Softmax, a little overconfident": Model(partial(softmax_model, 1.2, 0)),
    "Softmax, overconfident and biased": Model(partial(softmax_model, 2, 1)),
    "A tail weighed to equal classes, calibrated": Model(partial(softmax_model, 1, 0, tail=True), "uniform"),
    "A tail weighed to equal classes, biased": Model(partial(softmax_model, 2, 1, tail=True), "uniform"),
    "Sigmoids, calibrated": Model(partial(sigmoid_model, 1, 0)),
    "Sigmoids, overconfident and biased": Model(partial(sigmoid_model, 2, 1)),
    "Tags weighed to other rates, calibrated": Model(partial(shifted_tags, 1, 0), RATES),
    "Tags weighed to other rates, biased": Model(partial(shifted_tags, 2, 1), RATES),
}


def truth_of(model: Model, calibrated: bool, rows: int = 2_000_000) -> dict[str, float]:
    found = cda.metrics.summary(**model.rows(rows, 10**6), class_counts=COUNTS)
    zero = [name for name in found if "ece" in name or name in ("sce", "tace")] if calibrated else []
    return {name: 0 if name in zero else value for name, value in found.items() if not name.startswith("classes")}


def coverage(model: Model, truth: dict[str, float], rows: int, draws: int) -> dict[str, tuple[float, float]]:
    found = [cda.metrics.intervals(**model.rows(rows, seed), class_counts=COUNTS) for seed in range(draws)]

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
