"""What the benchmarks share."""

import statistics
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

import psutil
import torch
from torch import Tensor


def print_table(title: str, header: Iterable[object], rows: Iterable[Iterable[object]]) -> None:
    """A Markdown table, with each row printed as soon as it is measured."""
    header = list(header)
    print(f"\n{title}\n\n| {' | '.join(map(str, header))} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def realistic_logits(rows: int, classes: int, seed: int = 0) -> tuple[Tensor, Tensor, Tensor]:
    """An overconfident model that favours its common classes, on balanced rows: logits, labels, counts."""
    generator = torch.Generator().manual_seed(seed)
    counts, labels = (torch.logspace(3, 1, classes).round(), torch.randint(classes, (rows,), generator=generator))
    separation = (1.3 * torch.tensor(classes).log()).sqrt()  # about 45% accuracy at any number of classes
    logits = torch.empty(rows, classes).normal_(generator=generator)
    logits[torch.arange(rows), labels] += separation
    scale = 2 * separation * (1 + 0.05 * torch.randn(classes, generator=generator))
    return (logits.mul_(scale).add_(2 * counts.log() + 0.3 * torch.randn(classes, generator=generator)), labels, counts)


def related_logits(rows: int, classes: int, seed: int = 0, rank: int = 256) -> tuple[Tensor, Tensor, Tensor]:
    """A linear head whose classes come in families of ten, and which ignores that its features are correlated.

    A full matrix can undo that, and a per-class map cannot. The same `classes` give the same model.
    """
    model, generator = (torch.Generator().manual_seed(number) for number in (classes, seed))
    means = torch.randn(-(-classes // 10), rank, generator=model).repeat_interleave(10, 0)[:classes]
    means = (means + 0.7 * torch.randn(classes, rank, generator=model)) * 6 / rank**0.5
    counts, labels = torch.logspace(3, 1, classes).round(), torch.randperm(rows, generator=generator) % classes
    features = means[labels] + torch.randn(rows, rank, generator=generator) * torch.logspace(0.6, -0.3, rank)
    return torch.addmm(counts.log() - means.square().sum(1) / 2, features, means.T), labels, counts


def tag_logits(rows: int, tags: int, common: float = -3, rare: float = -9) -> tuple[Tensor, Tensor, Tensor]:
    """An overconfident tagger, whose tags' typical log odds run from `common` to `rare`."""
    torch.manual_seed(0)
    truth = torch.randn(rows, tags).mul_(2).add_(torch.linspace(common, rare, tags))
    labels = torch.cat([torch.bernoulli(part.sigmoid()).byte() for part in truth.split(1000)])
    return truth.mul_(1.5 + torch.randn(tags) / 5).add_(2 + torch.randn(tags) / 2), labels, labels.sum(0)


def seconds(work: Callable[[], object], budget: float = 1.5, runs: int = 3) -> float:
    """The median of the runs that fit in `budget` seconds, and of at least so many `runs`. Warm up first."""
    times: list[float] = []
    on_gpu, end = torch.cuda.is_available(), time.perf_counter() + budget
    while len(times) < runs or time.perf_counter() < end:
        start = time.perf_counter()
        work()
        if on_gpu:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def seconds_in_turn(works: dict[str, Callable[[], object]], budget: float = 6) -> dict[str, float]:
    """Short turns, so that a slow spell of the machine falls on every side."""
    turns, start = [], time.perf_counter()
    while len(turns) < 3 or time.perf_counter() - start < budget:
        turns.append([seconds(work, 0.1, runs=1) for work in works.values()])
    return dict(zip(works, map(statistics.median, zip(*turns, strict=True)), strict=True))


def with_peak_memory(work: Callable[[], Any]) -> tuple[Any, int]:
    """The result, and the most that resident memory rose meanwhile, in bytes, sampled each millisecond."""
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def sample() -> None:
        while not done.wait(0.001):
            samples.append(process.memory_info().rss)

    threading.Thread(target=sample, daemon=True).start()
    try:
        return work(), max(samples) - samples[0]
    finally:
        done.set()


def written(duration: float) -> str:
    return f"{duration:.3g} s" if duration >= 1 else f"{1000 * duration:.3g} ms"
