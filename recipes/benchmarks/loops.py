"""The loops that people write by hand, for jobs.py to time: python recipes/benchmarks/loops.py NAME ARGUMENTS..."""

import sys
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WORKERS = 0 if DEVICE == "cpu" else 8


def pretrained(name: str) -> tuple[torch.nn.Module, Callable[[Any], torch.Tensor]]:
    """`name` is a Hub id or a folder, with `timm/` in it for one of timm's models."""
    if "timm/" in name:
        import timm

        model = timm.create_model(f"{'local-dir' if Path(name).is_dir() else 'hf-hub'}:{name}", pretrained=True)
        return model.eval().to(DEVICE), timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    processor = AutoImageProcessor.from_pretrained(name)
    model = AutoModelForImageClassification.from_pretrained(name).to(DEVICE)
    return model, lambda image: processor(image, return_tensors="pt").pixel_values[0]


def layout(channels_last: str) -> torch.memory_format:
    return torch.channels_last if channels_last == "True" else torch.contiguous_format


@torch.inference_mode()
def forward(name: str, folder: str, output: str, batch_size: str = "64", channels_last: str = "False") -> None:
    model, transform = pretrained(name)
    model, parts = model.to(memory_format=layout(channels_last)), []
    for images, _ in DataLoader(ImageFolder(folder, transform), int(batch_size), num_workers=WORKERS):
        outputs = model(images.to(DEVICE, memory_format=layout(channels_last)))
        parts.append(getattr(outputs, "logits", outputs).cpu())
    np.save(output, torch.cat(parts))


@torch.inference_mode()
def tune(name: str) -> None:
    """Print the batch size and the memory format that are fastest for the model alone."""
    model = pretrained(name)[0]

    def seconds_an_image(setting: tuple[int, str]) -> float:
        images = torch.randn(setting[0], 3, 224, 224).to(DEVICE, memory_format=layout(setting[1]))
        model.to(memory_format=layout(setting[1]))(images)
        start, done = time.perf_counter(), 0
        while time.perf_counter() - start < (1 if DEVICE == "cpu" else 0.3):
            outputs = model(images)
            done += len(getattr(outputs, "logits", outputs).cpu())
        return (time.perf_counter() - start) / done

    sizes = (2, 4, 8, 16) if DEVICE == "cpu" else (32, 64, 128, 256)
    print(*min(product(sizes, ("False", "True")), key=seconds_an_image))


def train(name: str, folder: str, size: str, batch_size: str, epochs: str) -> None:
    import timm.optim

    crop = transforms.RandomCrop(int(size), 4) if int(size) <= 64 else transforms.RandomResizedCrop(int(size))
    steps = [crop, transforms.RandomHorizontalFlip(), transforms.ToTensor(), transforms.Normalize(0.5, 0.25)]
    data = ImageFolder(folder, transforms.Compose(steps))
    model = timm.create_model(name, num_classes=len(data.classes)).to(DEVICE)
    optimizer = timm.optim.create_optimizer_v2(model, "adamw", 1e-4, 0.01)
    for _ in range(int(epochs)):
        for images, labels in DataLoader(data, int(batch_size), shuffle=True, drop_last=True, num_workers=WORKERS):
            optimizer.zero_grad()
            F.cross_entropy(model(images.to(DEVICE)), labels.to(DEVICE)).backward()
            optimizer.step()


if __name__ == "__main__":
    {"forward": forward, "tune": tune, "train": train}[sys.argv[1]](*sys.argv[2:])
