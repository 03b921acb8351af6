import threading
from types import SimpleNamespace

import datasets
import pytest
import torch
from PIL import Image

from cda_plugin.data.batches import Batching, Reader
from cda_plugin.data.split import Split


@pytest.mark.parametrize("size", [4, 64])
@pytest.mark.parametrize(("cores", "first_slow", "in_threads"), [(2, 100, 0), (2, 0, 94), (2, 40, 54), (1, 0, 0)])
def test_only_slow_images_are_shared_among_threads(monkeypatch, cores, first_slow, in_threads, size):
    clock, threaded = [0.0], []
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    monkeypatch.setattr("torch.get_num_threads", lambda: cores)

    def prepare(image):
        row = image.getpixel((0, 0))[0]
        clock[0] += 5e-3 if row >= first_slow or row % 10 == 0 else 2e-4  # a quick image is held up now and then
        threaded.append(threading.current_thread() is not threading.main_thread())
        return row

    rows = datasets.Dataset.from_dict({"image": [Image.new("L", (2, 2), row) for row in range(100)]})
    reader = Reader(Split.of(rows, labelled=False), SimpleNamespace(prepare=prepare, collate=torch.tensor), size)
    assert torch.cat([batch.inputs for batch in reader.batches(Batching())]).tolist() == list(range(100))
    assert sum(threaded) == in_threads
