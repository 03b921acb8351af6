"""Fold a calibration into a model's last layer, whatever that layer is called."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..calibration import Calibration
from .adapter import Inputs, logits_for

Head = nn.Linear | nn.Conv1d | nn.Conv2d
# Hidden layers can be as wide as the output, but the heads always run among the last of that width.
_CANDIDATES = 8


class NotFoldable(Exception):
    """The message says why."""


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Eval mode, after which every submodule has the mode that it had."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        model.train(modes[model])  # some models drop cached tensors here
        for module, mode in modes.items():
            module.training = mode


@contextmanager
def full_precision(model: nn.Module) -> Iterator[None]:
    """Eval mode without autocast, whose rounding would look like a wrong fold."""
    device, attributes = next(model.parameters()).device.type, vars(model)
    prepared = attributes.get("forward") if "_original_forward" in attributes else None
    if prepared:  # Accelerate replaces forward with one that turns autocast on
        attributes["forward"] = attributes["_original_forward"]
    try:
        with (
            torch.autocast(device, enabled=False),
            evaluating(model),
        ):
            yield
    finally:
        if prepared:
            attributes["forward"] = prepared


@dataclass(frozen=True)
class Probe:
    """A model's logits on some inputs, and the layers that feed them class by class."""

    model: nn.Module
    inputs: Inputs
    logits: Tensor
    heads: dict[Head, float]
    """Each head's share of the logits, such as 1/2 in an averaged pair."""


def probe(model: nn.Module, inputs: Inputs) -> Probe:
    """A layer is a head if adding a vector to its output adds a multiple of that vector to the logits."""
    ran: dict[Any, None] = {}
    with full_precision(model), ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, Head):
                hooks.enter_context(module.register_forward_hook(lambda layer, *_: ran.setdefault(layer)))
        logits = logits_for(model, inputs)
        classes, heads = logits.shape[1], {}
        nudge = torch.linspace(1, 2, classes).to(logits) * (1 + logits.abs().max())
        for layer in [layer for layer in ran if len(layer.weight) == classes][-_CANDIDATES:]:
            shaped = nudge.view(-1, *[1] * (layer.weight.ndim - 2))
            with layer.register_forward_hook(lambda _, __, output, shaped=shaped: output + shaped):
                shares = (logits_for(model, inputs) - logits) / nudge
            if shares.mean() > 0.01 and shares.max() - shares.min() < 1e-3:
                heads[layer] = round(float(shares.mean()) * 840) / 840  # exact for means of up to 8 heads
    return Probe(model, inputs, logits, heads)


def agree(actual: Tensor, expected: Tensor, multi_label: bool) -> bool:
    """Whether two sets of logits give the same probabilities, to float32 rounding."""
    actual, expected = actual.cpu().float(), expected.cpu().float()
    if actual.shape != expected.shape:
        return False
    tolerance = 1e-4 + 1e-5 * float(expected.abs().max())
    if not multi_label:
        actual, expected = actual.log_softmax(1), expected.log_softmax(1)
    return bool((actual - expected).abs().max() <= tolerance)


@torch.no_grad()
def fold_(probed: Probe, calibration: Calibration) -> None:
    """Make a float32 model return calibrated logits itself, or leave it as it was and raise NotFoldable."""
    if not probed.heads:
        raise NotFoldable("no linear or convolutional layer feeds its logits class by class")
    biases = {head.bias: share for head, share in probed.heads.items() if head.bias is not None}
    if not biases and calibration.bias.any():
        raise NotFoldable("its head has no bias, and its loader would drop one that was added")
    changes = {head.weight: _mapped(head.weight, calibration) for head in probed.heads}
    for bias in biases:
        changes[bias] = _mapped(bias, calibration) + calibration.bias.to(bias) / sum(biases.values())
    originals = {weight: weight.clone() for weight in changes}
    _assign(changes)
    with full_precision(probed.model):
        folded = logits_for(probed.model, probed.inputs)
    if not agree(folded, calibration(probed.logits), calibration.multi_label):
        _assign(originals)
        raise NotFoldable("its logits are not a linear function of its last layers")


def _mapped(weight: Tensor, calibration: Calibration) -> Tensor:
    """A weight or bias with one row per class, after centring and scaling."""
    rows = weight.cpu().double().reshape(len(weight), -1)
    rows = rows - rows.mean(0) if calibration.center else rows
    return (rows / calibration.temperature.cpu()[:, None]).reshape(weight.shape).to(weight)


def _assign(values: dict[Tensor, Tensor]) -> None:
    for weight, value in values.items():
        weight.copy_(value)


def unfold_(probed: Probe, calibration: Calibration) -> None:
    """Undo `fold_`. The model then returns its raw logits, less their row mean if that was removed."""
    temperature, bias = calibration.temperature, calibration.bias
    inverse = Calibration(
        1 / temperature, -bias * temperature, center=False, multi_label=calibration.multi_label
    )
    fold_(probed, inverse)
