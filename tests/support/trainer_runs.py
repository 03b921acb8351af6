"""Two steps under the real Trainer for each loss and kind of model. As a script, it saves the weights."""

import sys
import tempfile

import torch
from safetensors.torch import save_file
from transformers import Trainer, TrainingArguments

import cda_plugin as cda
from support.models import tiny_timm, tiny_transformers

COUNTS = [100, 10, 1]
LOSSES = ["smoothing", "soft", "weighted", "balanced", "bce", "distil", "distil sigmoid"]
MODELS = {"transformers": tiny_transformers, "timm": lambda: cda.CDATemperatureWrapper(tiny_timm())}
CASES = [(loss, model) for loss in LOSSES for model in MODELS] + [
    (loss, "timm") for loss in ("built in", "class-balanced", "ldam", "asymmetric")
]


def rows(kind="ids", count=14, ignored=(1, 2, 3, 9), seed=0):
    generator = torch.Generator().manual_seed(seed)
    images, noise = (torch.randn(count, 3, 16, 16, generator=generator), torch.randn(count, 3, generator=generator))
    labels = {"ids": noise.argmax(1), "soft": noise.softmax(1), "hot": (noise > 0).float()}[kind]
    labels[list(ignored)] = -100
    return [{"pixel_values": image, "labels": label} for image, label in zip(images, labels, strict=True)]


def arguments(folder, **settings):
    quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "save_strategy": "no", "logging_strategy": "no"}
    plain = {
        "optim": "sgd",
        "learning_rate": 0.05,
        "lr_scheduler_type": "constant",
        "max_grad_norm": 0,
        "num_train_epochs": 2,
    }
    return TrainingArguments(str(folder), **quiet | plain | settings)


def trained(loss, kind, batch_size, accumulation=1):
    torch.manual_seed(0)
    model, teacher = MODELS[kind](), tiny_transformers()
    function, labels = {
        "smoothing": (cda.CDALabelSmoothingLoss(COUNTS), "ids"),
        "soft": (cda.CDALabelSmoothingLoss(COUNTS), "soft"),
        "weighted": (cda.CDALabelSmoothingLoss(COUNTS, weight=[0.5, 1, 2]), "ids"),
        "balanced": (cda.BalancedSoftmaxLoss(COUNTS), "ids"),
        "class-balanced": (cda.ClassBalancedLoss(COUNTS), "ids"),
        "ldam": (cda.LDAMLoss(COUNTS, scale=2), "ids"),
        "asymmetric": (cda.AsymmetricLoss(), "hot"),
        "bce": (cda.MultiLabelBCELoss(COUNTS, 0.1, 0.01), "hot"),
        "distil": (cda.CDADistillationLoss(COUNTS, 2), "ids"),
        "distil sigmoid": (cda.CDADistillationLoss(COUNTS, 2, multi_label=True), "hot"),
        "built in": (None, "ids"),
    }[loss]
    with tempfile.TemporaryDirectory() as folder:
        args = arguments(folder, per_device_train_batch_size=batch_size, gradient_accumulation_steps=accumulation)
        parts = {"model": model, "args": args, "train_dataset": rows(labels), "compute_loss_func": function}
        (cda.DistillationTrainer(teacher=teacher, **parts) if "distil" in loss else Trainer(**parts)).train()
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])


if __name__ == "__main__":
    weights = {" ".join(case): trained(*case, batch_size=7) for case in CASES}
    if torch.distributed.get_rank() == 0:
        save_file(weights, sys.argv[1])
