"""Calibration quality beside the peers: python recipes/benchmarks/quality.py DATA [--models DIR] [--parts ...]

DATA holds logits/cifar100-lt-100-{cnn,probe}.npz, logits/corel5k-{asl,bce}.npz and logits/outside/*.npz.
DIR is what models.py wrote.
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
from protocol import SETTINGS, Case, corel_cases, first_rows, halves, load, shuffled, simulated, split
from torch import Tensor

import cda_plugin as cda
from cda_plugin.calibration.methods import METHODS, usable_methods

MODELS = ("cnn", "probe")


def shared(data: Path, model: str) -> tuple[Tensor, Tensor, Tensor]:
    return load(data / f"logits/cifar100-lt-100-{model}.npz")


def candidates(case: Case) -> Iterator[tuple[str, Tensor]]:
    """Each method's test probabilities. A peer is aimed at the uniform prior by dividing by the labels' shares."""
    for name in usable_methods(multi_label=False, has_counts=case.counts is not None):
        yield name, case.fitted(name).probabilities(case.test_logits)
    if case.counts is not None:
        yield "auto, no counts", case._replace(counts=None).fitted("auto").probabilities(case.test_logits)
    for name, fit in PEERS.items():
        probs = fit(case.logits, case.labels)(case.test_logits)
        yield name, F.normalize(probs / case.labels.bincount(), p=1) if case.prior else probs


def methods(data: Path, seeds: list[int | None]) -> None:
    formats = {"accuracy": (100, 1), "nll": (1, 4), "sce": (1000, 2), "worst_third_ece": (100, 1)}

    def cell(summaries: list[dict[str, float]]) -> str:
        return " / ".join(f"{k * mean(s[name] for s in summaries):.{n}f}" for name, (k, n) in formats.items())

    for model in MODELS:
        results = defaultdict(lambda: defaultdict(list))
        for setting, seed in product(SETTINGS, seeds):
            case = split(*shared(data, model), setting, seed)
            for name, probs in candidates(case):
                summary = cda.metrics.summary(probs=probs, labels=case.test_labels, class_counts=case.counts)
                results[name][setting].append(summary)
        order = "file order" if seeds == [None] else f"mean of {len(seeds)} seeded splits"
        title = f"{model}, {order}: accuracy % / NLL / SCE x 1000 / worst-third ECE %"
        print_table(title, ["Method", *SETTINGS], ([name, *map(cell, row.values())] for name, row in results.items()))


def others(files: list[Path], seeds: int = 3) -> None:
    def row(file: Path) -> list[str]:
        found = defaultdict(list)
        for seed in range(seeds):
            case = halves(*load(file)[:2], seed)
            for name, probs in candidates(case):
                found[name].append(cda.metrics.nll(probs=probs, labels=case.test_labels))
        best = min(PEERS, key=lambda name: mean(found[name]))
        return [file.stem, *(f"{mean(found[name]):.4f}" for name in [*shown, best]), best]

    shown = ["ts", "per-class", "auto", "probmetrics sms"]
    print_table(f"NLL, mean of {seeds} random halves", ["Model", *shown, "Best peer", "Which"], map(row, files))


def harm(data: Path, models: list[Path], draws: int = 40) -> None:
    """Few rows: a number of random ones, one of each class, or a tail whose rarer half has one or none."""

    def changes(logits: Tensor, labels: Tensor, counts: Tensor | None, rows: int | str) -> str:
        classes, totals = logits.shape[1], dict.fromkeys(("auto", "per-class", "ts"), 0.0)
        tail = [max(int(20 * 0.002 ** (c / classes)), c % 2) for c in range(classes)]
        for seed in range(draws):
            pool, scored = shuffled(len(labels), seed).chunk(2)
            sizes = [1] * classes if rows == "One a class" else tail
            fitted = pool[:rows] if isinstance(rows, int) else first_rows(pool, labels, sizes)
            case = Case(logits[fitted], labels[fitted], counts, logits[scored], labels[scored], None)
            for method in totals:
                totals[method] += case._replace(prior="uniform" if rows == "Tail" else None).nll(method)
        return " / ".join(f"{100 * (totals['auto'] / totals[other] - 1):+.2f}" for other in ("per-class", "ts"))

    sources = {model: shared(data, model) for model in MODELS}
    sources |= {file.stem: load(file) for file in models if load(file)[0].shape[1] <= 10}
    for classes, separation in product((2, 10, 100), (1.5, 3.5)):
        sources[f"calibrated, {classes} classes, separation {separation}"] = simulated(classes, separation)
    columns = ["One a class", "Tail", 20, 150, 1000]
    rows = ([name, *(changes(*source, column) for column in columns)] for name, source in sources.items())
    print_table(f"Mean NLL of auto against per-class / ts, in %, over {draws} draws", ["Model", *columns], rows)


def plain_em(calibration: cda.Calibration, logits: Tensor) -> Tensor:
    """Saerens et al. (2002), run until it settles."""
    likelihood, prior = calibration.probabilities(logits).double() / calibration.prior, calibration.prior.double()
    while True:
        previous, prior = prior, F.normalize(likelihood * prior, p=1).mean(0)
        if (prior - previous).abs().max() < 1e-6:
            return prior


def priors(data: Path, method: str, seeds: int = 10) -> None:
    def row(model: str, tail: str) -> list[str]:
        (logits, labels, counts), gains = shared(data, model), []
        for seed in range(seeds):
            fitted, scored = shuffled(len(labels), seed).chunk(2)
            ids = torch.arange(100)
            ranks = {"with training": ids, "against training": ids.flip(0), "random": shuffled(100, seed)}
            shares = 50 ** (-ranks[tail] / 99) if tail in ranks else torch.ones(100)
            scored = first_rows(scored, labels, (50 * shares).int().tolist()) if tail in ranks else scored
            calibration, test = cda.fit_calibration(logits[fitted], labels[fitted], counts, method), logits[scored]
            aims = [calibration.prior, shares, cda.estimate_prior(calibration, test), plain_em(calibration, test)]
            plain, *rest = (
                cda.metrics.nll(logits=calibration.with_prior(aim)(test), labels=labels[scored]) for aim in aims
            )
            gains.append([plain - other for other in rest])
        true, *estimated = np.mean(gains, 0)
        return [
            model,
            tail,
            f"{true:.3f}",
            *(f"{gain:.3f}" + f" ({gain / true:.0%})" * (tail in ranks) for gain in estimated),
        ]

    rows = (row(*case) for case in product(MODELS, ("with training", "against training", "random", "no shift")))
    header = ["Model", "Tail", "True prior", "estimate_prior", "Plain EM"]
    print_table(f"NLL gained by re-aiming {method}, mean of {seeds} random halves", header, rows)


def multi_label(data: Path) -> None:
    names = [name for name, method in METHODS.items() if method.serves_sigmoids]
    rows = (
        [
            head,
            f"{cda.metrics.nll(logits=case.test_logits, labels=case.test_labels):.3f}",
            *(f"{case.nll(name):.3f}" for name in names),
        ]
        for head, case in corel_cases(data).items()
    )
    print_table("Corel-5k test BCE", ["Head", "Uncalibrated", *names], rows)


if __name__ == "__main__":
    parts = {
        "protocol": lambda data, _: methods(data, [None]),
        "seeded": lambda data, _: methods(data, [0, 1, 2]),
        "others": lambda _, files: others(files),
        "harm": harm,
        "priors": lambda data, _: [priors(data, method) for method in ("per-class", "auto")],
        "multi-label": lambda data, _: multi_label(data),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    unseen = sorted(arguments.models.glob("new-*.npz")) if arguments.models else []
    for part in arguments.parts:
        parts[part](arguments.data, [*sorted(arguments.data.glob("logits/outside/*.npz")), *unseen])
