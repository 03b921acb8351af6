"""Weights that a training script saved without a config, such as timm's `model_best.pth.tar`."""

import argparse
import re
from os.path import commonprefix
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor

from .._core.errors import InputError, explained

# The averaged weights come first, since timm's script judges a run by them.
_STATE_KEYS = ("state_dict_ema", "model_ema", "state_dict", "model_state_dict", "model")


class Checkpoint(NamedTuple):
    state: dict[str, Tensor]
    arguments: dict[str, Any]
    """The flags of timm's training script, which say how images were prepared."""


def read_checkpoint(path: Path) -> Checkpoint:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    advice = "Only tensors and plain values are read from a pickle. Save model.state_dict() alone."
    with explained(f"Cannot read {path}", advice, also=(RuntimeError, LookupError), cause=False):
        if path.suffix == ".safetensors":
            stored: Any = load_file(path)
        else:
            with torch.serialization.safe_globals([argparse.Namespace]):
                stored = torch.load(path, "cpu", weights_only=True)
    stored = stored if isinstance(stored, dict) else {}
    others = [value for value in stored.values() if _is_state(value)]
    fallback = others[0] if len(others) == 1 else stored
    state = next((stored[key] for key in _STATE_KEYS if isinstance(stored.get(key), dict)), fallback)
    if not _is_state(state):
        raise InputError(f"{path} holds no state dict. Save model.state_dict(), alone or under 'state_dict'.")
    arguments = stored.get("args")
    return Checkpoint(
        {re.sub(r"^(module\.|_orig_mod\.)+", "", key): weight for key, weight in state.items()},
        vars(arguments) if isinstance(arguments, argparse.Namespace) else {},
    )


def _is_state(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and all(isinstance(weight, Tensor) for weight in value.values())


def without_holder(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """The weights of a model that another module held, as Lightning's do, if that one has no layer of its own.

    A wrapper's calibration is left behind.
    """
    layers = [key.split(".")[:-1] for key in state if state[key].ndim > 1 and not key.startswith("calibration.")]
    prefix = "".join(f"{part}." for part in commonprefix(layers))  # noqa: RUF071 (of lists)
    return {key.removeprefix(prefix): weight for key, weight in state.items() if key.startswith(prefix)}
