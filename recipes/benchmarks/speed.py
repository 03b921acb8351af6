"""Time us and the peers in one run, and check that the answers agree.

python recipes/benchmarks/speed.py [--parts arrays matrix ranking loss images]
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist
from typing import Any

import datasets
import definitions
import evaluate
import numpy as np
import peers
import torch
import torch.nn.functional as F
from common import print_table, realistic_logits, related_logits, seconds, seconds_in_turn, with_peak_memory, written
from PIL import Image
from scipy.special import softmax
from sklearn.metrics import average_precision_score
from torchmetrics.functional.classification import multiclass_calibration_error, multilabel_average_precision
from torchvision import transforms

import cda_plugin as cda
from cda_plugin._core.heap import reusing_memory
from cda_plugin.data.augment import Draw, SmallImages

SIZES = ((1000, 10), (10_000, 100), (20_000, 1000))
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HEADER = ["Work", "Ours", "Faster peer", "Its time", "Ratio", "Our extra memory", "Peer's"]


@dataclass(frozen=True)
class Race:
    work: str
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    answer: Callable[[Any], Any] = np.asarray
    tolerance: float = 1e-4
    may_be_lower: bool = False

    def row(self) -> list[str]:
        results = {name: with_peak_memory(run) for name, run in {"ours": self.ours, **self.peers}.items()}
        for name in self.peers:
            mine, theirs = (self.answer(results[who][0]) for who in ("ours", name))
            if not (self.may_be_lower and mine < theirs):
                np.testing.assert_allclose(mine, theirs, self.tolerance, 1e-6)
        times = seconds_in_turn({"ours": self.ours, **self.peers})
        ours, peer = times["ours"], min(self.peers, key=times.__getitem__)
        memory = (f"{results[name][1] >> 20} MiB" for name in ("ours", peer))
        return [self.work, written(ours), peer, written(times[peer]), f"{times[peer] / ours:.1f}x", *memory]


class DefaultStorage(evaluate.Metric):
    """Our ECE behind the number lists that `evaluate` modules normally store."""

    def _info(self) -> evaluate.MetricInfo:
        features = {"predictions": datasets.List(datasets.Value("float32")), "references": datasets.Value("int64")}
        return evaluate.MetricInfo("", "", datasets.Features(features))

    def _compute(self, predictions: list[list[float]], references: list[int]) -> dict[str, float]:
        return {"ece": cda.metrics.ece(probs=predictions, labels=references)}


def array_races(logits: torch.Tensor, labels: torch.Tensor, counts: torch.Tensor) -> Iterator[Race]:
    classes, rows = logits.shape[1], {"logits": logits, "labels": labels}

    def nll(predict: peers.Predict) -> float:
        return cda.metrics.nll(probs=predict(logits), labels=labels)

    def fit(method: str) -> peers.Predict:
        return cda.fit_calibration(logits, labels, counts, method).probabilities

    def peer_fits(*names: str) -> dict[str, Callable[[], Any]]:
        return {name: partial(peers.PEERS[name], logits, labels) for name in names}

    yield Race(
        "Fit a temperature", partial(fit, "ts"), peer_fits("probmetrics temperature", "scikit-learn temperature"), nll
    )
    yield Race("Fit `per-class`", partial(fit, "per-class"), peer_fits("probmetrics svs"), nll, 0.02, may_be_lower=True)
    torchmetrics_ece = {"torchmetrics": lambda: multiclass_calibration_error(logits, labels, classes, 10).item()}
    yield Race("ECE from logits", lambda: cda.metrics.ece(**rows), torchmetrics_ece)

    names = ("ece", "sce", "tace", "brier", "uce")

    def loops() -> dict[str, float]:
        probs = softmax(logits.cpu().numpy(), 1)
        return {name: getattr(definitions, name)(probs, labels.cpu().numpy()) for name in names}

    yield Race(
        "`summary`",
        lambda: cda.metrics.summary(**rows),
        {"NumPy loops for five of its metrics": loops},
        lambda found: [found[n] for n in names],
    )

    hot = (F.one_hot(labels, classes) | (torch.rand_like(logits) < 2 / classes)).to(torch.int8)
    scores = (logits - logits.mean()) / logits.std()  # so that the sigmoid in torchmetrics makes few ties
    map_peers = {
        "scikit-learn": lambda: average_precision_score(hot.cpu().numpy(), scores.cpu().numpy()),
        "torchmetrics": lambda: multilabel_average_precision(scores, hot, classes).item(),
    }
    yield Race("mAP", lambda: cda.metrics.mean_average_precision(logits=scores, labels=hot), map_peers)

    batches = [
        (p.cpu().numpy(), y.cpu().numpy()) for p, y in zip(logits.softmax(1).split(256), labels.split(256), strict=True)
    ]

    def fed(module: evaluate.Metric) -> float:
        for probs, references in batches:
            module.add_batch(predictions=probs, references=references)
        return module.compute()["ece"]

    yield Race(
        "`evaluate` module",
        partial(fed, evaluate.load(cda.metrics.path("ece"))),
        {"default storage": partial(fed, DefaultStorage())},
    )


def arrays() -> None:
    for size in SIZES:
        logits, labels, counts = (part.to(DEVICE) for part in realistic_logits(*size))
        title = f"{size[0]:,} x {size[1]:,} on {DEVICE}; one plain read takes {written(seconds(logits.sum, 0.2))}"
        print_table(title, HEADER, (race.row() for race in array_races(logits, labels, counts)))


def loss() -> None:
    def race(classes: int) -> Race:
        logits, labels, counts = (part.to(DEVICE) for part in realistic_logits(1024, classes))

        def step(function: Callable[..., torch.Tensor]) -> torch.Tensor:
            value = function(logits.requires_grad_(), labels)
            torch.autograd.grad(value, logits)
            return value.detach()

        # gamma moves the value by a percent or so.
        ours, theirs = (cda.CDALabelSmoothingLoss(counts).to(DEVICE), partial(F.cross_entropy, label_smoothing=0.1))
        return Race(
            f"CDA-LS, 1,024 x {classes:,}", partial(step, ours), {"F.cross_entropy": partial(step, theirs)}, float, 0.03
        )

    print_table("Forward and backward", HEADER, (race(classes).row() for classes in (10, 100, 1000)))


def images() -> None:
    pixels = torch.randint(256, (4096, 32, 32, 3), dtype=torch.uint8)
    mean, std = torch.full([3], 0.5), torch.full([3], 0.25)
    small, pictures = (
        SmallImages(pixels.to(DEVICE), mean, std, 4, True),
        [Image.fromarray(image) for image in pixels.numpy()],
    )
    steps = [
        transforms.RandomCrop(32, 4),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(mean, std),
    ]
    pipeline, batches = transforms.Compose(steps), torch.randperm(len(pixels)).split(128)
    race = Race(
        "Crop, flip and normalise 4,096 images",
        lambda: [small[Draw(rows, torch.randint(2**31, rows.shape))][0, 0, 0, 0] for rows in batches],
        {
            "torchvision": lambda: [
                torch.stack([pipeline(pictures[row]) for row in rows.tolist()]).to(DEVICE)[0, 0, 0, 0]
                for rows in batches
            ]
        },
        len,  # the crops are random; a test compares them
    )
    print_table("The small-image path, in batches of 128", HEADER, [race.row()])


def matrix() -> None:
    """`auto` where its matrix is used. `sms` takes minutes, so each peer runs once."""
    (logits, labels, counts), (test, truth, _) = related_logits(20_000, 1000), related_logits(5000, 1000, seed=1)

    def ours(method: str) -> peers.Predict:
        return cda.fit_calibration(logits, labels, counts, method).probabilities

    own = seconds(partial(ours, "auto"))

    def row(name: str) -> list[str]:
        fit = partial(peers.PEERS[name], logits, labels) if name in peers.PEERS else partial(ours, name)
        start, predict = time.perf_counter(), fit()
        took = time.perf_counter() - start if name in peers.PEERS else seconds(fit)
        return [name, written(took), f"{took / own:.1f}", f"{cda.metrics.nll(probs=predict(test), labels=truth):.3f}"]

    rows = map(row, ("auto", "per-class", "probmetrics svs", "probmetrics sms"))
    print_table("20,000 x 1,000, related classes", ["Method", "Time", "Times that of `auto`", "Test NLL"], rows)


def ranking() -> None:
    scores = torch.randn(20_000, 1000, device=DEVICE)

    def race(share: float) -> Race:
        hot = (scores + torch.randn_like(scores) > -(2**0.5) * NormalDist().inv_cdf(share)).to(torch.int8)
        return Race(
            f"mAP, {share:.1%} positives",
            lambda: cda.metrics.mean_average_precision(logits=scores, labels=hot),
            {"scikit-learn": lambda: average_precision_score(hot.cpu().numpy(), scores.cpu().numpy())},
        )

    print_table("20,000 x 1,000", HEADER, (race(share).row() for share in (0.001, 0.03, 0.3)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (arrays, matrix, ranking, loss, images)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    warnings.simplefilter("ignore")
    with reusing_memory(0):  # or whichever side happens to return its pages to the system pays to get them back
        for name in parser.parse_args().parts:
            parts[name]()
