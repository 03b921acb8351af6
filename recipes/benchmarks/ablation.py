"""What each term of `auto` earns: python recipes/benchmarks/ablation.py DATA MODELS

Each row switches one term off, and gives the change in mean test NLL. MODELS is what models.py wrote.
"""

import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import product
from pathlib import Path
from statistics import mean
from unittest.mock import patch

import numpy as np
import torch
from common import print_table
from protocol import SETTINGS, Case, corel_cases, halves, load, simulated, split

import cda_plugin as cda
from cda_plugin.calibration import evidence, per_class
from cda_plugin.calibration.mixing import matrix, stacking

Switch = Callable[[], AbstractContextManager[object]]


def without_trend(name: str) -> AbstractContextManager[object]:
    trends = per_class.class_trends
    return patch.object(per_class, "class_trends", lambda *args: [t for t in trends(*args) if t.name != name])


def own_grid(column: int, value: float) -> AbstractContextManager[object]:
    grid = evidence._OWN_GRID.copy()
    grid[:, column] = value
    return patch.object(evidence, "_OWN_GRID", grid)


def without(name: str, index: int) -> AbstractContextManager[object]:
    values = getattr(matrix, name)
    return patch.object(matrix, name, values[:index] + values[index + 1 :])


def setting(module: object, name: str, value: object) -> Switch:
    return partial(patch.object, module, name, value)


TRENDS = [f"{part} along {trait}" for trait in ("size", "bend", "level", "spread") for part in ("bias", "scale")]
PER_CLASS: dict[str, Switch] = {
    **{name.capitalize(): partial(without_trend, name) for name in [*TRENDS, "bias along the prior"]},
    "Each class's own scale": partial(own_grid, 0, 1e-6),
    "Each class's own bias": partial(own_grid, 1, 1e-6),
    "The own scale's pivot": partial(own_grid, 2, 0),
    "More leeway for rare classes": partial(own_grid, 3, 0),
    "Rivalry": setting(per_class, "_RIVALRY", 1),
    "Label noise": setting(per_class, "_label_noise", lambda likelihood, _: (np.zeros(likelihood.scores.classes), 1)),
    "Prior odds": setting(per_class, "_EVEN_ODDS_AT_NLL", 1e-9),
    "Restart": setting(per_class, "_much_sharper_scale", lambda *_: None),
    "Tempered gradient": setting(evidence, "_tempered_gradient", lambda expansion: expansion.gradient),
    "Discount of one class": setting(evidence, "_DISCOUNTED_NATS", 0),
}
MATRIX: dict[str, Switch] = {
    "The whole matrix": setting(matrix, "_FEWEST_ROWS", 10**9),
    **{f"Discriminant, s = {s}": partial(without, "DISCRIMINANTS", i) for i, s in enumerate(matrix.DISCRIMINANTS)},
    **{f"Regression, s = {s}": partial(without, "REGRESSIONS", i) for i, (s, _) in enumerate(matrix.REGRESSIONS)},
    "Discriminant with equal lengths": setting(matrix, "EVENED", 0),
    "Shrinking class means": setting(matrix, "PRIOR_ROWS", 1e-3),
    "Softening": setting(matrix, "SOFTENING_ROWS", 0.5),
    "Ridge on the weights": setting(stacking, "RIDGE", 0),
    "Shrinking by the standard error": setting(stacking, "STANDARD_ERRORS", 0),
}


def cases(data: Path, models: Path) -> Iterator[tuple[str, Case]]:
    for file in [*sorted(data.glob("logits/cifar100-lt-*.npz")), *sorted(models.glob("*.npz"))]:
        logits, labels, counts = load(file)
        for setting_name in SETTINGS:
            case = split(logits, labels, counts, setting_name, 0)
            yield setting_name, case
            yield "No counts", case._replace(counts=None, prior="uniform")
        few = split(logits, labels, counts, "50/class", 1)
        rows = torch.randperm(len(few.labels), generator=torch.Generator().manual_seed(0))[:40]
        yield "40 rows", few._replace(logits=few.logits[rows], labels=few.labels[rows])
        offsets = 10 * logits.std() * torch.randn(len(counts), generator=torch.Generator().manual_seed(0))
        yield "Large bias", few._replace(logits=few.logits + offsets, test_logits=few.test_logits + offsets)
        wrong = few.labels.clone()
        wrong[::250] = few.logits[::250].argmin(1)
        yield "Mislabelled", few._replace(labels=wrong)
    for classes, rows, seed in product((2, 10, 100), (20, 150), range(4)):
        case = halves(*simulated(classes, 3.5)[:2], seed)
        yield "Calibrated", case._replace(logits=case.logits[:rows], labels=case.labels[:rows])
    for case in corel_cases(data).values():
        yield "Corel-5k", case


def losses(switch: Switch, method: str, problems: list[tuple[str, Case]]) -> np.ndarray:
    with switch():
        return np.array([case.nll(method) for _, case in problems])


def table(title: str, terms: dict[str, Switch], method: str, problems: list[tuple[str, Case]]) -> None:
    whole, columns = losses(nullcontext, method, problems), list(dict.fromkeys(name for name, _ in problems))

    def row(term: str) -> list[str]:
        changes, by_column = losses(terms[term], method, problems) / whole - 1, defaultdict(list)
        for (column, _), change in zip(problems, changes, strict=True):
            by_column[column].append(change)
        return [term, *(f"{100 * mean(by_column[column]):+.2f}" for column in columns), f"{100 * changes.max():+.2f}"]

    print_table(title, ["Switched off", *columns, "Largest"], map(row, terms))


if __name__ == "__main__":
    warnings.simplefilter("ignore", cda.CalibrationWarning)
    everything = list(cases(Path(sys.argv[1]), Path(sys.argv[2])))
    table("The per-class map: change in NLL, %", PER_CLASS, "per-class", everything)
    table(
        "The matrix: change in NLL, %",
        MATRIX,
        "auto",
        [each for each in everything if each[0] not in ("No counts", "Large bias")],
    )
