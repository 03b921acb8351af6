"""Time and memory on large logits: python recipes/benchmarks/scale.py"""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from common import print_table, realistic_logits, with_peak_memory, written

import cda_plugin as cda

SHAPES = (
    (24_426, 8142, False),
    (125_000, 1000, False),
    (250_000, 1000, False),
    (500_000, 1000, False),
    (500_000, 1000, True),
)


def measure(rows: int, classes: int, mapped: bool, work: str) -> list[str]:
    logits, labels, counts = realistic_logits(rows, classes)
    logits = logits.div_(2).numpy()  # well calibrated, so that many probabilities pass TACE's threshold
    run = {
        "auto": lambda: cda.fit_calibration(logits, labels, counts),
        "summary": lambda: cda.metrics.summary(logits=logits, labels=labels, class_counts=counts),
    }[work]
    with tempfile.TemporaryDirectory() as folder:
        if mapped:
            np.save(Path(folder) / "logits.npy", logits)
            logits = np.load(Path(folder) / "logits.npy", mmap_mode="r")
            logits.max()  # read in, so that only what the work adds is counted
        start = time.perf_counter()
        _, extra = with_peak_memory(run)
        return [written(time.perf_counter() - start), f"{1 + extra / logits.nbytes:.2f}"]


def row(rows: int, classes: int, mapped: bool) -> list[str]:
    cells = [f"{rows:,} x {classes:,}" + ", memory-mapped" * mapped]
    for work in ("auto", "summary"):  # each in a new process, which has no freed memory to reuse
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            cells += pool.submit(measure, rows, classes, mapped, work).result()
    return cells


if __name__ == "__main__":
    header = ["Logits", "`auto`", "Peak / logits", "`summary`", "Peak / logits"]
    print_table("Peak memory counts the logits themselves", header, (row(*shape) for shape in SHAPES))
