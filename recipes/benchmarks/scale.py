"""Time and memory on large logits: python recipes/benchmarks/scale.py"""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from common import print_table, realistic_logits, related_logits, tag_logits, with_peak_memory, written

import cda_plugin as cda

WORK = ("auto", "per-class", "summary")
SHAPES = (
    (24_426, 8142, "related"),
    (125_000, 1000, "independent"),
    (500_000, 1000, "independent"),
    (500_000, 1000, "memory-mapped"),
    (200_000, 1000, "multi-label"),
)


def problem(rows: int, classes: int, kind: str) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    if kind == "related":
        return related_logits(rows, classes)
    if kind == "multi-label":
        return tag_logits(rows, classes)
    logits, labels, counts = realistic_logits(rows, classes)
    return logits.div_(2), labels, counts  # well calibrated, so that many probabilities pass TACE's threshold


def measure(rows: int, classes: int, kind: str, work: str) -> str:
    values, labels, counts = problem(rows, classes, kind)
    logits = values.numpy()

    def run() -> object:
        if work == "summary":
            return cda.metrics.summary(logits=logits, labels=labels, class_counts=counts)
        return cda.fit_calibration(logits, labels, counts, work, multi_label=labels.ndim == 2)

    with tempfile.TemporaryDirectory() as folder:
        if kind == "memory-mapped":
            np.save(Path(folder) / "logits.npy", logits)
            logits = np.load(Path(folder) / "logits.npy", mmap_mode="r")
            logits.max()  # read in, so that only what the work adds is counted
        start = time.perf_counter()
        result, extra = with_peak_memory(run)
        cell = f"{written(time.perf_counter() - start)} / {1 + extra / logits.nbytes:.2f}"
    return cell + ", with a matrix" * (getattr(result, "mixing", None) is not None)


def row(rows: int, classes: int, kind: str) -> list[str]:
    cells = [f"{rows:,} x {classes:,}, {kind}"]
    for work in WORK:  # each in a new process, which has no freed memory to reuse
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            cells.append(pool.submit(measure, rows, classes, kind, work).result())
    return cells


if __name__ == "__main__":
    title = "Time / peak memory as a multiple of the logits', which it includes"
    print_table(title, ["Logits", *WORK], (row(*shape) for shape in SHAPES))
