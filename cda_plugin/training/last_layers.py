"""A model's last layers as one linear map, be they one, an averaged pair or a 1 x 1 convolution."""

from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .._core.errors import InputError
from ..export.folding import agree
from ..models.adapter import Inputs, logits_for
from ..models.probing import Head, Probe, full_precision


@dataclass(frozen=True, eq=False)
class LastLayers:
    model: nn.Module
    shares: dict[Head, float]

    @classmethod
    def of(cls, probed: Probe) -> "LastLayers":
        layers = cls(probed.model, probed.heads)
        if probed.heads:
            with full_precision(probed.model), torch.no_grad():
                features, linear = layers.features(probed.inputs), layers.as_linear()
                if features.shape[1] == linear.in_features and agree(linear(features), probed.logits, multi_label=True):
                    return layers
        raise InputError("mode: head and mode: lora need a model whose last layers are linear. Use mode: finetune.")

    def features(self, inputs: Inputs) -> Tensor:
        """What each layer reads, averaged over positions, side by side."""
        seen: dict[nn.Module, Tensor] = {}

        def keep(layer: Head, arguments: tuple[Tensor, ...]) -> None:
            seen[layer] = arguments[0] if isinstance(layer, nn.Linear) else arguments[0].movedim(1, -1)

        with ExitStack() as hooks:
            for layer in self.shares:
                hooks.enter_context(layer.register_forward_pre_hook(keep))
            logits_for(self.model, inputs)
        parts = map(seen.__getitem__, self.shares)
        return torch.cat([part.reshape(len(part), -1, part.shape[-1]).float().mean(1) for part in parts], 1)

    @torch.no_grad()
    def as_linear(self) -> nn.Linear:
        """A copy, from `features` to the logits."""
        weight = torch.cat([share * layer.weight.flatten(1) for layer, share in self.shares.items()], 1)
        biases = [share * layer.bias for layer, share in self.shares.items() if layer.bias is not None]
        linear = nn.Linear(weight.shape[1], len(weight), bool(biases), device="meta")
        linear.load_state_dict({"weight": weight} | ({"bias": sum(biases)} if biases else {}), assign=True)
        return linear

    @torch.no_grad()
    def assign_(self, linear: nn.Linear) -> None:
        parts = linear.weight.split([layer.weight.shape[1] for layer in self.shares], 1)
        biased = sum(share for layer, share in self.shares.items() if layer.bias is not None)
        for (layer, share), part in zip(self.shares.items(), parts, strict=True):
            layer.weight.copy_((part / share).reshape_as(layer.weight))
            if layer.bias is not None:
                layer.bias.copy_(linear.bias / biased)
