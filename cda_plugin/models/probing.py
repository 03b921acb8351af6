"""Run a model without disturbing it, and find its last layers, whatever they are called."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .adapter import Inputs, logits_for

Head = nn.Linear | nn.Conv1d | nn.Conv2d
# Hidden layers can be as wide as the output, but the heads always run among the last of that width.
_CANDIDATES = 8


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
        with torch.autocast(device, enabled=False), evaluating(model):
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
