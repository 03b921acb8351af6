"""What the benchmarks share."""

from collections.abc import Iterable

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
    counts, labels = (
        torch.logspace(3, 1, classes).round(),
        torch.randint(classes, (rows,), generator=generator),
    )
    separation = (1.3 * torch.tensor(classes).log()).sqrt()  # about 45% accuracy at any number of classes
    logits = torch.empty(rows, classes).normal_(generator=generator)
    logits[torch.arange(rows), labels] += separation
    scale = 2 * separation * (1 + 0.05 * torch.randn(classes, generator=generator))
    return (
        logits.mul_(scale).add_(2 * counts.log() + 0.3 * torch.randn(classes, generator=generator)),
        labels,
        counts,
    )
