"""`mode: lora`: low-rank updates of a frozen model's layers (Hu et al., 2022)."""

from collections.abc import Collection
from typing import Any

from torch import nn


def with_lora_(model: nn.Module, heads: Collection[nn.Module], rank: int) -> Any:
    """Make only the updates and the heads trainable, in place. The result's `merge_and_unload` ends that."""
    from peft import LoraConfig, get_peft_model

    def layers(kind: type[nn.Module]) -> list[str]:
        named = ((name, layer) for name, layer in model.named_modules() if layer not in heads)
        return [name for name, layer in named if type(layer) is kind and getattr(layer, "groups", 1) == 1]

    tuned = get_peft_model(
        model, LoraConfig(r=rank, lora_alpha=rank, target_modules=layers(nn.Linear) or layers(nn.Conv2d))
    )
    for head in heads:
        head.requires_grad_()
    return tuned
