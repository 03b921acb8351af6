"""Fold a calibration into a model's last layers, and put the original ones back."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ..calibration import Calibration
from ..models.adapter import logits_for
from ..models.probing import Probe, full_precision

Heads = dict[str, Tensor]
"""The weights and biases of a model's last layers, by their keys in `calibration.safetensors`."""


class NotFoldable(Exception):
    """The message says why."""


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
def fold_(probed: Probe, calibration: Calibration) -> Heads:
    """Make a float32 model give calibrated logits, and return its original heads. NotFoldable leaves it as it was."""
    if not probed.heads:
        raise NotFoldable("no linear or convolutional layer feeds its logits class by class")
    if calibration.bias.any() and all(head.bias is None for head in probed.heads):
        raise NotFoldable("its head has no bias, and its loader would drop one that was added")
    originals = {key: weight.to("cpu", copy=True) for key, weight in heads_of(probed).items()}
    assign_(probed, _folded(probed, originals, calibration))
    with full_precision(probed.model):
        folded = logits_for(probed.model, probed.inputs)
    if not agree(folded, calibration(probed.logits), calibration.multi_label):
        assign_(probed, originals)
        raise NotFoldable("its logits are not a linear function of its last layers")
    return originals


def heads_of(probed: Probe) -> Heads:
    return {
        f"head.{index}.{name}": weight.detach()
        for index, head in enumerate(probed.heads)
        for name in ("weight", "bias")
        if (weight := getattr(head, name)) is not None
    }


def _folded(probed: Probe, originals: Mapping[str, Tensor], calibration: Calibration) -> Heads:
    """Every column of a weight is mapped as logits are. Heads that are averaged each take the whole bias."""
    share = sum(share for head, share in probed.heads.items() if head.bias is not None)
    folded = {}
    for key, weight in originals.items():
        mapped = calibration.linear(weight.double().reshape(len(weight), -1).T).T.reshape(weight.shape)
        folded[key] = mapped + calibration.bias.cpu() / share if key.endswith("bias") else mapped
    return folded


def assign_(probed: Probe, values: Mapping[str, Tensor]) -> None:
    for key, weight in heads_of(probed).items():
        weight.copy_(values[key].to(weight.dtype))


def holds_fold(probed: Probe, originals: Mapping[str, Tensor], calibration: Calibration) -> bool:
    """Whether the heads are still those with this folded in, to half-precision rounding."""
    now = heads_of(probed)
    if {key: each.shape for key, each in now.items()} != {key: each.shape for key, each in originals.items()}:
        return False
    expected = _folded(probed, originals, calibration)
    return all(torch.allclose(now[key].cpu().double(), expected[key], 2**-8, 1e-7) for key in now)


def unfold_(probed: Probe, originals: Heads, calibration: Calibration) -> None:
    """Put the original heads back. Format version 1 did not store them, so its fold is inverted instead."""
    if not originals:
        temperature, bias = calibration.temperature, calibration.bias
        fold_(probed, Calibration(1 / temperature, -bias * temperature, center=False, task=calibration.task))
    elif holds_fold(probed, originals, calibration):
        assign_(probed, originals)
    else:
        raise NotFoldable("the last layer was changed after the export")
