"""`mode: lora`: low-rank updates of a frozen model's layers (Hu et al., 2022)."""

from typing import Any

from torch import nn


def with_lora_(model: nn.Module, head: nn.Module, rank: int) -> Any:
    """Make only the updates and the head trainable, in place. The result's `merge_and_unload` ends that."""
    from peft import LoraConfig, get_peft_model

    def layers(kind: type[nn.Module]) -> list[str]:
        named = ((name, layer) for name, layer in model.named_modules() if layer is not head)
        return [name for name, layer in named if type(layer) is kind and getattr(layer, "groups", 1) == 1]

    tuned = get_peft_model(
        model, LoraConfig(r=rank, lora_alpha=rank, target_modules=layers(nn.Linear) or layers(nn.Conv2d))
    )
    head.requires_grad_()
    return tuned
