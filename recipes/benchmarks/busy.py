"""How busy `cda calibrate` keeps an NVIDIA GPU, by the driver's own counter. It needs `nvidia-ml-py`.

python recipes/benchmarks/busy.py ID=IMAGES ...
"""

import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from common import print_table, written
from jobs import write_jpegs

from cda_plugin.workflows import calibration
from cda_plugin.workflows.config import CalibrateConfig

SAMPLES: dict[float, int] = {}


def sample() -> None:
    while True:
        SAMPLES[time.perf_counter()] = torch.cuda.utilization()
        time.sleep(0.05)


def since(start: float) -> str:
    busy = statistics.mean(share for moment, share in SAMPLES.copy().items() if moment > start)
    return f"{written(time.perf_counter() - start)}, {busy:.0f}%"


def row(model: str, count: str) -> list[str]:
    cells, predicted = [f"{model}, {int(count):,} JPEGs"], calibration.predicted

    def watched(*arguments: Any) -> Any:
        start, found = time.perf_counter(), predicted(*arguments)
        cells.append(since(start))
        return found

    with tempfile.TemporaryDirectory() as scratch, mock.patch.object(calibration, "predicted", watched):
        data = write_jpegs(Path(scratch, "data/test"), int(count), 100).parent
        start = time.perf_counter()
        calibration.calibrate(CalibrateConfig(model=model, dataset=data, output=Path(scratch, "out")))
        return [*cells, since(start)]


if __name__ == "__main__":
    threading.Thread(target=sample, daemon=True).start()
    header = ["Model", "The forward pass", "With loading, fit, export and report"]
    print_table("Time, and the GPU's busy share", header, (row(*each.split("=")) for each in sys.argv[1:]))
