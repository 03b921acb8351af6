"""Calibration quality beside the peers: python recipes/benchmarks/quality.py DATA [--parts ...]

DATA holds logits/cifar100-lt-100-{cnn,probe}.npz and logits/corel5k-{asl,bce}.npz.
"""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import mean

import numpy as np
import torch
import torch.nn.functional as F
from common import print_table
from peers import PEERS
from torch import Tensor

import cda_plugin as cda
from cda_plugin.calibration.methods import METHODS, usable_methods

MODELS = ("cnn", "probe")
SETTINGS = ("50/class", "5/class", "long-tailed")


def load(data: Path, model: str) -> tuple[Tensor, Tensor, Tensor]:
    arrays = np.load(data / f"logits/cifar100-lt-100-{model}.npz")
    return (
        torch.tensor(arrays["logits"]).float(),
        torch.tensor(arrays["labels"]).long(),
        torch.tensor(arrays["class_counts"]),
    )


def shuffled(rows: int, seed: int) -> Tensor:
    return torch.randperm(rows, generator=torch.Generator().manual_seed(seed))


def first_rows(order: Tensor, labels: Tensor, sizes: list[int]) -> Tensor:
    return torch.cat([order[labels[order] == class_id][:size] for class_id, size in enumerate(sizes)])


def split(labels: Tensor, counts: Tensor, setting: str, seed: int | None) -> tuple[Tensor, Tensor]:
    """Each class's first rows calibrate and its last 50 are scored, in file order or a seeded one."""
    order = torch.arange(len(labels)) if seed is None else shuffled(len(labels), seed)
    sizes = {
        "50/class": [50] * 100,
        "5/class": [5] * 100,
        "long-tailed": [max(1, int(50 * n / counts.max())) for n in counts],
    }
    return first_rows(order, labels, sizes[setting]), first_rows(order.flip(0), labels, [50] * 100)


def candidates(logits: Tensor, labels: Tensor, counts: Tensor, test: Tensor) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Each method's test probabilities as fitted, and aimed at the uniform prior."""
    variants = {name: (counts, name) for name in METHODS} | {"auto, no counts": (None, "auto")}
    for name, arguments in variants.items():
        calibration = cda.fit_calibration(logits, labels, *arguments)
        yield name, calibration.probabilities(test), calibration.with_prior("uniform").probabilities(test)
    for name, fit in PEERS.items():
        probs = fit(logits, labels)(test)
        yield name, probs, F.normalize(probs / labels.bincount(), p=1)


def methods(data: Path, seeds: list[int | None]) -> None:
    for model in MODELS:
        logits, labels, counts = load(data, model)
        results = defaultdict(lambda: defaultdict(list))
        for setting, seed in product(SETTINGS, seeds):
            fitted, scored = split(labels, counts, setting, seed)
            for name, plain, aimed in candidates(logits[fitted], labels[fitted], counts, logits[scored]):
                columns = (
                    {"long-tailed": plain, "long-tailed, prior corrected": aimed}
                    if setting == "long-tailed"
                    else {setting: aimed}
                )
                for column, probs in columns.items():
                    results[name][column].append(
                        cda.metrics.summary(probs=probs, labels=labels[scored], class_counts=counts)
                    )

        def cell(summaries: list[dict[str, float]]) -> str:
            formats = {"accuracy": (100, 1), "nll": (1, 4), "sce": (1000, 2), "worst_third_ece": (100, 1)}
            return " / ".join(f"{k * mean(s[name] for s in summaries):.{n}f}" for name, (k, n) in formats.items())

        order = "file order" if seeds == [None] else f"mean of {len(seeds)} seeded splits"
        title = f"{model}, {order}: accuracy % / NLL / SCE x 1000 / worst-third ECE %"
        print_table(
            title, ["Method", *results["auto"]], ([name, *map(cell, found.values())] for name, found in results.items())
        )


def harm(data: Path, draws: int = 100) -> None:
    sizes = (20, 50, 100, 300, 1000)

    def simulated(classes: int, separation: float) -> tuple[Tensor, Tensor, None]:
        generator = torch.Generator().manual_seed(classes)
        labels = torch.randint(classes, (20_000,), generator=generator)
        return (
            separation * (torch.randn(20_000, classes, generator=generator) + separation * F.one_hot(labels)),
            labels,
            None,
        )

    def change(logits: Tensor, labels: Tensor, counts: Tensor | None, size: int) -> str:
        totals = dict.fromkeys(("auto", "ts"), 0.0)
        for seed, method in product(range(draws), totals):
            order = shuffled(len(labels), seed)
            calibration = cda.fit_calibration(logits[order[:size]], labels[order[:size]], counts, method)
            totals[method] += cda.metrics.nll(logits=calibration(logits[order[-5000:]]), labels=labels[order[-5000:]])
        return f"{totals['auto'] / totals['ts'] - 1:+.2%}"

    sources = {model: load(data, model) for model in MODELS}
    for classes, separation in product((2, 10, 100), (1.5, 3.5)):
        sources[f"calibrated, {classes} classes, separation {separation}"] = simulated(classes, separation)
    rows = ([name, *(change(*source, size) for size in sizes)] for name, source in sources.items())
    print_table(f"Mean NLL of auto against ts, over {draws} draws", ["Model", *(f"{n} rows" for n in sizes)], rows)


def plain_em(calibration: cda.Calibration, logits: Tensor) -> Tensor:
    """Saerens et al. (2002), run until it settles."""
    likelihood, prior = (calibration.probabilities(logits).double() / calibration.prior, calibration.prior.double())
    while True:
        previous, prior = prior, F.normalize(likelihood * prior, p=1).mean(0)
        if (prior - previous).abs().max() < 1e-6:
            return prior


def priors(data: Path, seeds: int = 10) -> None:
    def row(model: str, tail: str) -> list[str]:
        logits, labels, counts = load(data, model)
        gains = []
        for seed in range(seeds):
            fitted, scored = shuffled(len(labels), seed).chunk(2)
            ranks = {
                "with training": torch.arange(100),
                "against training": torch.arange(100).flip(0),
                "random": shuffled(100, seed),
            }
            shares = 50 ** (-ranks[tail] / 99) if tail in ranks else torch.ones(100)
            scored = first_rows(scored, labels, (50 * shares).int().tolist()) if tail in ranks else scored
            calibration, test = cda.fit_calibration(logits[fitted], labels[fitted], counts), logits[scored]
            aims = [calibration.prior, shares, cda.estimate_prior(calibration, test), plain_em(calibration, test)]
            plain, *others = (
                cda.metrics.nll(logits=calibration.with_prior(aim)(test), labels=labels[scored]) for aim in aims
            )
            gains.append([plain - other for other in others])
        true, *estimated = np.mean(gains, 0)
        return [
            model,
            tail,
            f"{true:.3f}",
            *(f"{gain:.3f}" + (f" ({gain / true:.0%})" if tail in ranks else "") for gain in estimated),
        ]

    rows = (row(*case) for case in product(MODELS, ("with training", "against training", "random", "no shift")))
    print_table(
        f"NLL gained by re-aiming, mean of {seeds} random halves",
        ["Model", "Tail", "True prior", "estimate_prior", "Plain EM"],
        rows,
    )


def multi_label(data: Path) -> None:
    names = usable_methods(multi_label=True, has_counts=True)

    def row(head: str) -> list[str]:
        arrays = np.load(data / f"logits/corel5k-{head}.npz")
        fitted, test = ((arrays["val_logits"], arrays["val_labels"], arrays["class_counts"]), arrays["test_logits"])
        outputs = [test, *(cda.fit_calibration(*fitted, name, multi_label=True)(test) for name in names)]
        return [head, *(f"{cda.metrics.nll(logits=logits, labels=arrays['test_labels']):.3f}" for logits in outputs)]

    print_table("Corel-5k test BCE", ["Head", "Uncalibrated", *names], map(row, ("asl", "bce")))


if __name__ == "__main__":
    parts = {
        "protocol": lambda data: methods(data, [None]),
        "seeded": lambda data: methods(data, [0, 1, 2]),
        "harm": harm,
        "priors": priors,
        "multi-label": multi_label,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in arguments.parts:
        parts[part](arguments.data)
