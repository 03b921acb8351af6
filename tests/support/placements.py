"""Everything that takes tensors, as a function of the device that they are on.

As a script, it sets the test device up and prints each job whose answer there is not the CPU's.
"""

import json
import os
import sys
import tempfile
import traceback
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import torch
from torch.utils._pytree import tree_map

import cda_plugin as cda
from cda_plugin._core.process import this_process
from cda_plugin.calibration.methods import METHODS
from cda_plugin.losses.registry import LOSSES
from support.commands import reported
from support.data import entangled_logits, long_tailed_logits, swatch_split, write_image_folder
from support.models import palette, palette_model, palette_processor, save_colour_model, stock_probabilities

LOGITS, LABELS, COUNTS = long_tailed_logits(300, 5)
LABELS[:3] = -100
HOT = torch.bernoulli((LOGITS / 3 - 3).sigmoid(), generator=torch.Generator().manual_seed(0))
HOT[:9, 1] = HOT[0] = -100
NOT_METRICS = {"Comparison", "Interval", "PrecisionRecall", "Reliability", "path", "compare"}


def loss(build, labels, device):
    logits = LOGITS.to(device, copy=True).requires_grad_()
    value = build(COUNTS.to(device))(logits, labels.to(device))
    return value, torch.autograd.grad(value, logits)


def distillation(multi_label, counts):
    distil = cda.CDADistillationLoss(counts, multi_label=multi_label)
    return lambda logits, labels: distil(logits, logits.flip(0), labels)


def metric(name, labels, device):
    options = {"class_counts": COUNTS.to(device)} if name in ("summary", "intervals") else {}
    result = getattr(cda.metrics, name)(logits=LOGITS.to(device), labels=labels.to(device), **options)
    return vars(result) if hasattr(result, "__dataclass_fields__") else result


def method(name, labels, device):
    logits, several = LOGITS.to(device), labels.ndim == 2
    calibration = cda.fit_calibration(logits, labels.to(device), COUNTS.to(device), name, multi_label=several)
    prior = torch.full([5], 0.2, device=device) if several else cda.estimate_prior(calibration, logits)
    probabilities = [each.probabilities(logits) for each in (calibration, calibration.with_prior(prior))]
    assert {each.device for each in probabilities} == {logits.device}
    return probabilities


def mixing(multi_label, device):
    logits, labels, _ = (each.to(device) for each in entangled_logits(600, 5, multi_label=multi_label))
    calibration = cda.fit_calibration(logits, labels, multi_label=multi_label)
    assert calibration.mixing is not None
    return calibration.probabilities(logits), cda.cross_fit(logits, labels, None, "bcts", None, multi_label)


def repeats(classes, device):
    logits, labels, _ = entangled_logits(100, classes)
    logits, labels = logits.repeat(3, 1).to(device), labels.repeat(3).to(device)
    return cda.fit_calibration(logits, labels).probabilities(logits), cda.cross_fit(logits, labels, None, "ts")


def decision(name, labels, device):
    logits = LOGITS.to(device)
    rule = getattr(cda, name)(logits=logits, labels=labels.to(device))
    return rule.thresholds, rule(logits=logits)


def weighed(device):
    return cda.metrics.intervals(logits=LOGITS.to(device), labels=LABELS.to(device), target_prior=COUNTS.to(device))


def weighed_tags(tags, device):
    rows = {"logits": LOGITS[:, :tags], "labels": HOT[:, :tags], "target_prior": torch.full([tags], 0.1)}
    rows = {name: each.to(device) for name, each in rows.items()} | {"multi_label": True}
    return cda.metrics.intervals(**rows), vars(cda.metrics.precision_recall_curve(**rows))


def factors(device):
    matrix = {"mixing": LOGITS[:5, :2], "basis": LOGITS[5:10, :2] / 50, "diagonal": LOGITS[10] / 50}
    calibration = cda.Calibration(torch.ones(5), **matrix).to(device)
    return calibration.probabilities(LOGITS.to(device)), calibration.linear(LOGITS.double())  # as a fold calls it


def wrapper(form, device):
    split, pixels = (
        swatch_split((palette(3) + 0.5) / 2, "abc", 20),
        torch.rand(30, 3, 8, 8, generator=torch.Generator().manual_seed(0)),
    )
    wrapped = cda.CDATemperatureWrapper(
        palette_model(palette(3)).to(device), [9, 3, 1], image_processor=palette_processor()
    )
    labels = torch.arange(30) % 3
    wrapped.fit(
        split if form == "images" else [(pixels.to(device), labels.to(device))], "bcts", workers=0, coverage=0.8
    )
    wrapped = wrapped.with_prior([1, 2, 3])
    twin = cda.CDATemperatureWrapper(palette_model(palette(3))).to(device)
    twin.load_state_dict(wrapped.state_dict())
    with tempfile.TemporaryDirectory() as folder:
        wrapped.save_pretrained(folder)
        exported = stock_probabilities(folder, list(split["image"]))
        loaded = cda.CDATemperatureWrapper.from_pretrained(folder).to(device)
    assert next(wrapped.parameters()).device == twin.calibration.bias.device == torch.empty(0, device=device).device
    outputs = [each(pixel_values=pixels.to(device), labels=labels.to(device)) for each in (wrapped, twin, loaded)]
    return exported, [(output.loss, output.logits.softmax(1)) for output in outputs]


def commands(device):
    """A head is solved, a student learns from it, and that is calibrated again and answers."""
    from accelerate.state import AcceleratorState

    AcceleratorState._reset_state(reset_partial_state=True)
    with tempfile.TemporaryDirectory() as name, mock.patch.dict(os.environ, ACCELERATE_TORCH_DEVICE=str(device)):
        folder = Path(name)
        data = ["--dataset", write_image_folder(folder / "data")]
        common = [*data, "image_size=16", "method=ts", "workers=0", "cache_features=false"]
        teacher = save_colour_model(folder / "colours", ["dog", "eel", "cat"])
        student = ["model=test_vit", "mode=scratch", "optimizer=momentum", "max_steps=2", "--teacher", folder / "head"]
        reports = [
            reported("train", folder / "head", "pretrained", f"model={teacher}", *common),
            reported("distill", folder / "student", "student", *student, *common),
            reported("calibrate", folder / "again", "--model", folder / "student/model", *data),
        ]
        assert this_process().device == device
    return [[report[side]["nll"] for side in ("before", "after")] for report in reports]


def trainer_metrics(device):
    return cda.TrainerMetrics(COUNTS.to(device))((LOGITS.to(device), LABELS.to(device)))


JOBS = {
    **{
        f"loss {name}": partial(loss, entry.build, HOT if entry.multi_label else LABELS)
        for name, entry in LOSSES.items()
    },
    **{
        f"distillation {each.ndim}": partial(loss, partial(distillation, each.ndim == 2), each)
        for each in (LABELS, HOT)
    },
    **{
        f"{name} {labels.ndim}": partial(metric, name, labels)
        for name in sorted(set(cda.metrics.__all__) - NOT_METRICS)
        for labels in ((LABELS,) if name in ("uce", "class_confidence", "aurc", "error_auroc") else (LABELS, HOT))
    },
    **{
        f"method {name} {labels.ndim}": partial(method, name, labels)
        for name, entry in METHODS.items()
        for labels in ((LABELS, HOT) if entry.serves_sigmoids else (LABELS,))
    },
    **{f"mixing {several}": partial(mixing, several) for several in (False, True)},
    **{f"repeats {classes}": partial(repeats, classes) for classes in (4, 12)},
    **{name: partial(decision, name, LABELS) for name in ("fit_shortlist", "fit_acceptance")},
    "fit_tag_thresholds": partial(decision, "fit_tag_thresholds", HOT),
    "target_prior": weighed,
    **{f"target rates {tags}": partial(weighed_tags, tags) for tags in (2, 5)},
    "factors": factors,
    **{f"wrapper on {form}": partial(wrapper, form) for form in ("images", "tensors")},
    "count_classes": lambda device: [cda.count_classes(each.to(device)).tolist() for each in (LABELS, HOT)],
    "commands": commands,
    "TrainerMetrics": trainer_metrics,
}


def check(job, device):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cda.CalibrationWarning)
        actual, expected = JOBS[job](device), JOBS[job](torch.device("cpu"))
    actual = tree_map(lambda each: each.detach().cpu() if isinstance(each, torch.Tensor) else each, actual)
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=2e-3, equal_nan=True)


if __name__ == "__main__":
    from support.device import set_up

    other, failures = set_up(float64=sys.argv[1] == "True"), {}
    for name in JOBS:
        try:
            check(name, other)
        except Exception:
            failures[name] = traceback.format_exc(-4)
    print(json.dumps(failures))
