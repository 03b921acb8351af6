"""Whole commands, from process start to exit, beside hand-written loops.

python recipes/benchmarks/jobs.py [--parts forward saved large training] [--models ID=IMAGES ...]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from common import print_table, realistic_logits, related_logits, tag_logits, written
from loops import DEVICE
from PIL import Image
from timm.data import ImageNetInfo

LOOPS = Path(__file__).with_name("loops.py")
CDA = ("-m", "cda_plugin")
MODELS = ("timm/resnet50.a1_in1k=5000", "google/vit-base-patch16-224=600", "timm/convnext_tiny.fb_in1k=1500")
# A process inherits its parent's peak memory, so a small one starts the command.
PEAK_OF_CHILD = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def python(*arguments: object) -> str:
    return subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout


def wall_time(*arguments: object) -> float:
    start = time.perf_counter()
    python(*arguments)
    return time.perf_counter() - start


def write_jpegs(folder: Path, count: int, classes: int, size: tuple[int, int] = (500, 375)) -> Path:
    """Smooth noise, in folders that are named as ImageNet's are."""
    noise = np.random.default_rng(count).integers(256, size=(count, 24, 32, 3), dtype=np.uint8)
    names = ImageNetInfo().label_names()

    def write(number: int) -> None:
        file = folder / names[number % classes] / f"{number:05}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise[number]).resize(size).save(file)

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(count)))
    return folder


def forward(scratch: Path, models: list[str]) -> None:
    def row(model: str, count: str) -> list[str]:
        folder = scratch / f"{Path(model).name}-{count}"
        images, best = write_jpegs(folder / "data/test", int(count), 100), python(LOOPS, "tune", model).split()
        plain, tuned = (wall_time(LOOPS, "forward", model, images, folder / "loop.npy", *each) for each in ([], best))
        ours = wall_time(*CDA, "calibrate", "--model", model, "--dataset", folder / "data", "--output", folder / "out")
        with np.load(folder / "out/predictions.npz") as saved:
            logits = np.concatenate([saved["val_logits"], saved["test_logits"]])
        theirs = np.load(folder / "loop.npy")  # the command shuffles rows into halves, so each column is sorted
        gap = abs(np.sort(logits, 0) - np.sort(theirs, 0)).max()
        loops = (f"{written(each)}, {each / ours:.2f}x" for each in (plain, tuned))
        return [f"{model}, {int(count):,} JPEGs", written(ours), *loops, f"{gap:.0e}"]

    header = ["Model", "Ours", "A loop at batch 64", "The best hand-tuned loop", "Largest gap in a logit"]
    print_table("`cda calibrate`", header, (row(*each.split("=")) for each in models))


def saved(scratch: Path, runs: int) -> None:
    logits, labels, counts = realistic_logits(10_000, 100)
    np.savez(scratch / "logits.npz", logits=logits, labels=labels, class_counts=counts)
    given = ("--predictions", scratch / "logits.npz", "--output")

    def round_of(number: int) -> dict[str, float]:
        return {
            "`import torch`": wall_time("-c", "import torch"),
            "`cda calibrate --predictions`": wall_time(*CDA, "calibrate", *given, scratch / f"fitted-{number}"),
            "`cda evaluate --predictions`": wall_time(*CDA, "evaluate", *given, scratch / f"scored-{number}"),
            "`cda --help`": wall_time(*CDA, "--help"),
        }

    rounds = [round_of(number) for number in range(runs)]
    times = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
    rows = ([name, written(time), f"{time / times['`import torch`']:.2f}"] for name, time in times.items())
    print_table(f"10,000 x 100, median of {runs}", ["Work", "Time", "In imports of torch"], rows)


def large(scratch: Path) -> None:
    def row(title: str, logits: torch.Tensor, labels: torch.Tensor, counts: torch.Tensor) -> list[str]:
        np.savez(scratch / "logits.npz", logits=logits, labels=labels, class_counts=counts)
        command = [*CDA, "calibrate", "--predictions", scratch / "logits.npz", "--output", scratch / title]
        start, peak = time.perf_counter(), int(python("-c", PEAK_OF_CHILD, sys.executable, *command))
        size = f"{len(logits):,} x {logits.shape[1]:,}, {title}"
        return [size, written(time.perf_counter() - start), f"{peak / 1e6:.1f} GB"]  # Linux counts in kB

    rows = (
        row("common tags", *tag_logits(40_000, 40, 1, -3)),
        row("rare tags", *tag_logits(20_000, 500)),
        row("more rare tags", *tag_logits(10_000, 9000)),
        row("related classes", *related_logits(50_000, 1000)),
        row("more related classes", *related_logits(24_426, 8142)),
    )
    print_table("`cda calibrate --predictions`", ["Logits", "Time", "Peak memory"], rows)


def training(scratch: Path, model: str = "resnet18") -> None:
    """An epoch's time is from what a longer run takes beyond a run of one, so that start-up is left out."""
    more, photos = (2, 192) if DEVICE == "cpu" else (8, 2560)

    def row(size: int, count: int, batch_size: int) -> list[str]:
        data, stored = scratch / f"train-{size}", (size, size) if size <= 64 else (500, 375)
        images = write_jpegs(data / "train", count, 10, stored)
        write_jpegs(data / "test", 40, 10, stored)
        (data / "recipe.yaml").write_text(
            f"model: {model}\nmode: scratch\nimage_size: {size}\nbatch_size: {batch_size}"
        )

        def times(epochs: int) -> Iterator[float]:
            run = ("--dataset", data, "--output", scratch / f"run-{size}-{epochs}", f"epochs={epochs}")
            yield wall_time(*CDA, "train", data / "recipe.yaml", *run)
            yield wall_time(LOOPS, "train", model, images, size, batch_size, epochs)

        ours, plain = ((long - one) / more for one, long in zip(times(1), times(1 + more), strict=True))
        return [
            f"{count:,} at {size} px, batches of {batch_size}",
            written(ours),
            written(plain),
            f"{plain / ours:.2f}x",
        ]

    rows = (row(*case) for case in ((32, 5120, 64), (224, photos, 32)))
    print_table(f"An epoch of `cda train`, {model}", ["Images", "Ours", "A plain timm loop", "Ratio"], rows)


if __name__ == "__main__":
    parts = {
        "forward": lambda folder: forward(folder, arguments.models),
        "saved": lambda folder: saved(folder, arguments.runs),
        "large": large,
        "training": training,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--runs", type=int, default=9, help="of each command on saved logits")
    arguments = parser.parse_args()
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
