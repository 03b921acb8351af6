"""Fold a calibration into a model's last layer, whatever that layer is called."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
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
    """Without autocast or TF32, whose rounding would look like a wrong fold."""
    device, attributes = next(model.parameters()).device.type, vars(model)
    prepared = attributes.get("forward") if "_original_forward" in attributes else None
    if prepared:  # Accelerate replaces forward with one that turns autocast on
        attributes["forward"] = attributes["_original_forward"]
    try:
        with (
            torch.autocast(device, enabled=False),
            torch.backends.cudnn.flags(enabled=False),
            evaluating(model),
        ):
            yield
    finally:
        if prepared:
            attributes["forward"] = prepared


def _run_order(model: nn.Module, inputs: Inputs, kinds: Any) -> tuple[Tensor, list[Any]]:
    order: list[nn.Module] = []
    with ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, kinds):
                hooks.enter_context(module.register_forward_hook(lambda layer, *_: order.append(layer)))
        return logits_for(model, inputs), list(dict.fromkeys(order))


def find_heads(model: nn.Module, inputs: Inputs) -> dict[Head, float]:
    """The layers that feed the logits class by class, each with its share (1/2 in an averaged pair).

    A layer is a head if adding a vector to its output adds a multiple of that vector to the logits.
    """
    logits, layers = _run_order(model, inputs, Head)
    classes = logits.shape[1]
    nudge = (1 + torch.rand(classes, generator=torch.Generator().manual_seed(0))).to(logits) * (
        1 + logits.abs().max()
    )
    heads = {}
    for layer in [layer for layer in layers if len(layer.weight) == classes][-_CANDIDATES:]:
        shape = (-1,) + (1,) * (layer.weight.ndim - 2)
        with layer.register_forward_hook(lambda _, __, output, shape=shape: output + nudge.view(shape)):
            shares = (logits_for(model, inputs) - logits) / nudge
        if shares.mean() > 0.01 and shares.max() - shares.min() < 1e-3:
            heads[layer] = round(float(shares.mean()) * 840) / 840  # exact for averages of up to 8 heads
    return heads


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
def fold_(model: nn.Module, calibration: Calibration, inputs: Inputs) -> Calibration:
    """Make a float32 model return calibrated logits itself, or leave it as it was and raise NotFoldable.

    Returns the calibration as folded, whose bias may differ by a constant that softmax ignores.
    """
    with full_precision(model):
        heads = find_heads(model, inputs)
        if not heads:
            raise NotFoldable("no linear or convolutional layer feeds its logits class by class")
        logits, norms = _run_order(model, inputs, nn.LayerNorm | nn.BatchNorm1d)
        changes = {head.weight: _mapped(head.weight, calibration) for head in heads}
        biased = {head: share for head, share in heads.items() if head.bias is not None}
        for head in biased:
            assert head.bias is not None
            changes[head.bias] = _mapped(head.bias, calibration) + calibration.bias.to(logits) / sum(
                biased.values()
            )
        if not biased and calibration.bias.any():
            calibration = _bias_through_norm(changes, heads, norms, calibration)
        originals = {weight: weight.clone() for weight in changes}
        _assign(changes)
        if not agree(logits_for(model, inputs), calibration(logits), calibration.multi_label):
            _assign(originals)
            raise NotFoldable("its logits are not a linear function of its last layers")
    return calibration


def _mapped(weight: Tensor, calibration: Calibration) -> Tensor:
    """A weight or bias with one row per class, after centring and scaling."""
    rows = weight.cpu().double().reshape(len(weight), -1)
    rows = rows - rows.mean(0) if calibration.center else rows
    return (rows / calibration.temperature.cpu()[:, None]).reshape(weight.shape).to(weight)


def _bias_through_norm(
    changes: dict[Tensor, Tensor], heads: dict[Head, float], norms: list[Any], calibration: Calibration
) -> Calibration:
    """Put the bias in the norm before a head that has none, since loaders drop a bias added to the head."""
    head, share = next(iter(heads.items()))
    if not norms or norms[-1].bias is None or len(norms[-1].bias) != head.weight.shape[1]:
        raise NotFoldable("its head has no bias, and no norm before it can carry one")
    if not calibration.multi_label:  # centred rows reach only the biases whose temperature-weighted sum is 0
        temperature = calibration.temperature
        calibration = calibration.replace(
            bias=calibration.bias - temperature @ calibration.bias / temperature.sum()
        )
    weight = share * changes[head.weight].flatten(1).cpu().double()
    shift = torch.linalg.pinv(weight, rtol=1e-5) @ calibration.bias.cpu().double()
    changes[norms[-1].bias] = norms[-1].bias + shift.to(norms[-1].bias)
    return calibration


def _assign(values: dict[Tensor, Tensor]) -> None:
    for weight, value in values.items():
        weight.copy_(value)


def unfold_(model: nn.Module, calibration: Calibration, inputs: Inputs) -> None:
    """Undo `fold_`. The model then returns its raw logits, less their row mean if that was removed."""
    temperature, bias = calibration.temperature, calibration.bias
    inverse = Calibration(
        1 / temperature, -bias * temperature, center=False, multi_label=calibration.multi_label
    )
    fold_(model, inverse, inputs)
