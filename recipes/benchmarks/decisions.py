"""The decision rules beside their peers: python recipes/benchmarks/decisions.py DATA [SPLITS]"""

import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from common import print_table, seconds, written
from peers import given_scores
from protocol import SETTINGS, Case, corel_cases, load, simulated, split
from torch import Tensor

import cda_plugin as cda
from cda_plugin.calibration.cross_fitting import cross_fitted
from cda_plugin.calibration.fit import FitOptions, fit_with_weights, given_predictions

MODELS, METHODS, PRECISIONS = ("cnn", "probe"), ("auto", "ts"), (0.8, 0.9, 0.95)


def ours(held_out: Tensor, labels: Tensor, test: Tensor) -> Tensor:
    return cda.fit_shortlist(probs=held_out, labels=labels, target_prior="uniform")(probs=test)


def mapie(held_out: Tensor, labels: Tensor, test: Tensor) -> Tensor:
    from mapie.classification import SplitConformalClassifier

    model = SplitConformalClassifier(given_scores(test.shape[1], "predict_proba"), 0.9)
    return torch.from_numpy(model.conformalize(held_out.numpy(), labels.numpy()).predict_set(test.numpy())[1][..., 0])


def mapie_by_class(held_out: Tensor, labels: Tensor, test: Tensor) -> Tensor:
    """One two-class problem for each class. MAPIE refuses one with under 11 rows, which is then always listed."""

    def listed(class_id: int) -> Tensor:
        own, theirs = (torch.stack([p, 1 - p], 1) for p in (held_out[labels == class_id, class_id], test[:, class_id]))
        return mapie(own, torch.zeros(len(own)).long(), theirs)[:, 0] if len(own) > 10 else torch.ones(len(test)).bool()

    return torch.stack([listed(class_id) for class_id in range(test.shape[1])], 1)


def shortlists_of(case: Case) -> Iterator[tuple[str, Callable[[], Tensor]]]:
    """Each rule's own work, on probabilities that are ready."""
    rows, options = (
        given_predictions(case.logits, case.labels, False, None, None),
        FitOptions(case.counts, "auto", "uniform"),
    )
    calibration, weights = fit_with_weights(rows, options)
    for name, shared in (("Ours, after `cross_fit`", None), ("Ours, as the commands fit it", weights)):
        unseen = cross_fitted(rows, options, shared).softmax(1)
        yield name, partial(ours, unseen, case.labels, calibration.probabilities(case.test_logits))
    for name, temperature in (("PAS", 1), ("PAS after ts", case.fitted("ts").temperature)):
        held_out, test = (F.softmax(z / temperature, 1) for z in (case.logits, case.test_logits))
        yield (
            name,
            lambda p=held_out, q=test: cda.fit_shortlist(probs=p, labels=case.labels, target_prior=case.counts)(
                probs=q
            ),
        )
    yield "MAPIE, marginal", partial(mapie, held_out, case.labels, test)
    yield "MAPIE, per class", partial(mapie_by_class, held_out, case.labels, test)


def shortlists(data: Path, splits: int) -> None:
    for model in MODELS:
        found, times = defaultdict(lambda: defaultdict(list)), {}
        for setting, seed in product(SETTINGS, range(splits)):
            case = split(*load(data / f"logits/cifar100-lt-100-{model}.npz"), setting, seed)
            for name, work in shortlists_of(case):
                listed = work()
                by_class = case.test_labels.bincount(listed.gather(1, case.test_labels[:, None])[:, 0].double()) / 50
                found[name][setting].append(
                    [listed.sum() / len(listed), 100 * by_class.mean(), 100 * by_class[67:].mean()]
                )
                times[name] = times.get(name) or seconds(work)
        rows = (
            [
                name,
                *("{:.2f} / {:.1f} / {:.1f}".format(*np.mean(each, 0)) for each in cells.values()),
                written(times[name]),
            ]
            for name, cells in found.items()
        )
        title = f"{model}, {splits} splits: size of 90% shortlists / coverage over classes % / of the rarest third %"
        print_table(title, ["Rule", *SETTINGS, "Time at 50/class"], rows)


def acceptance(data: Path, splits: int) -> None:
    found = defaultdict(lambda: np.zeros(2))
    for model, seed, method in product(MODELS, range(splits), METHODS):
        case = split(*load(data / f"logits/cifar100-lt-100-{model}.npz"), "50/class", seed)
        unseen = cda.cross_fit(case.logits, case.labels, case.counts, method)
        test = case.fitted(method)(case.test_logits)
        for precision in PRECISIONS:
            accepted = cda.fit_acceptance(logits=unseen, labels=case.labels, precision=precision)(logits=test)
            right = (test.argmax(1) == case.test_labels)[accepted]
            found[model, precision, method] += len(right), int(right.sum())

    def cell(accepted: float, right: float) -> str:
        return f"{accepted / (50 * splits):.1f} / {100 * right / max(accepted, 1):.1f}"

    rows = ([*key, *(cell(*found[(*key, method)]) for method in METHODS)] for key in product(MODELS, PRECISIONS))
    title = f"Accepted % / their precision %, at 50/class over {splits} splits"
    print_table(title, ["Model", "Precision", *METHODS], rows)


def shortfalls(draws: int = 200) -> None:
    """The true precision at a threshold is the mean true probability of the answers above it."""

    def row(rows: int, sharpness: float) -> list[str]:
        logits, labels, _ = simulated(10, 2.5, 1_000_000)
        stated, truth, found = (sharpness * logits).softmax(1).amax(1), logits.softmax(1).amax(1), []
        for part in torch.arange(rows * draws).split(rows):
            rule = cda.fit_acceptance(logits=sharpness * logits[part], labels=labels[part])
            accepted = stated >= rule.thresholds[0]
            found.append([truth[accepted].mean() < 0.95, accepted.double().mean()])
        return [f"{rows:,}", str(sharpness), *(f"{100 * each:.1f}" for each in np.mean(found, 0))]

    header = ["Rows", "Logits scaled by", "Draws that fall short %", "Accepted %"]
    print_table(f"Precision 0.95, {draws} draws", header, (row(*each) for each in product((300, 5000), (0.5, 1, 3))))


def shifted_shortfalls(draws: int = 200) -> None:
    """Long-tailed rows, a model that is worse on the rare classes, and a promise for equal classes."""

    def drawn(rows: int, classes: int, ratio: float) -> tuple[Tensor, Tensor]:
        labels = torch.multinomial(ratio ** -torch.linspace(0, 1, classes), rows, True)
        lead = torch.linspace(3.5, 1.8, classes)[labels, None] * F.one_hot(labels, classes)
        return 2.5 * (torch.randn(rows, classes) + lead), labels

    def cell(rows: int, classes: int, ratio: float, prior: str | None) -> str:
        torch.manual_seed(0)
        (test, truth), found = drawn(200_000, classes, 1), []
        stated, right = test.softmax(1).amax(1), (test.argmax(1) == truth).double()
        for logits, labels in (drawn(rows, classes, ratio) for _ in range(draws)):
            accepted = stated >= cda.fit_acceptance(logits=logits, labels=labels, target_prior=prior).thresholds[0]
            found.append([right[accepted].mean() < 0.95, accepted.double().mean()])
        return " / ".join(f"{100 * each:.1f}" for each in np.mean(found, 0))

    cases = ((1000, 10, 3), (5000, 2, 50), (3000, 10, 100), (20_000, 10, 100))
    rows = ([*case, cell(*case, None), cell(*case, "uniform")] for case in cases)
    header = ["Rows", "Classes", "Ratio", "Without a target prior", "With it"]
    print_table(f"Draws that fall short % / accepted %, of {draws}", header, rows)


def tags(data: Path) -> None:
    def row(head: str, case: Case) -> list[str]:
        def f1(logits: Tensor, labels: Tensor, threshold: object, average: str = "micro") -> float:
            return cda.metrics.f1(logits=logits, labels=labels, threshold=threshold, average=average)

        best = max(np.linspace(0.01, 0.99, 197), key=partial(f1, case.logits, case.labels))
        unseen, test = (
            cda.cross_fit(case.logits, case.labels, case.counts, multi_label=True),
            case.fitted("auto")(case.test_logits),
        )
        cells = [(case.test_logits, 0.5), (case.test_logits, best), (test, 0.5)]
        cells += [
            (test, cda.fit_tag_thresholds(logits=unseen, labels=case.labels, average=aim).thresholds)
            for aim in ("micro", "macro")
        ]
        return [
            head,
            *(
                " / ".join(f"{100 * f1(z, case.test_labels, t, aim):.1f}" for aim in ("micro", "macro"))
                for z, t in cells
            ),
        ]

    header = ["Head", "Raw, 0.5", "Raw, best single", "auto, 0.5", "auto, fitted", "auto, fitted for macro"]
    print_table("Corel-5k: micro / macro F1 %", header, (row(*each) for each in corel_cases(data).items()))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder, count = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 20
    tags(folder)
    shortfalls()
    shifted_shortfalls()
    acceptance(folder, count)
    shortlists(folder, count)
