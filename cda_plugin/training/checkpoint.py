"""The state of a run in one safetensors file, which is replaced atomically and never unpickled."""

import json
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from .._core.errors import explained
from .._core.files import staged_file


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    """`state` may nest dicts and lists of tensors and plain values."""
    tensors: dict[str, Tensor] = {}

    def packed(value: Any) -> Any:
        if isinstance(value, Tensor):
            tensors[str(len(tensors))] = value.detach().to("cpu", copy=True).contiguous()
            return {"tensor": str(len(tensors) - 1)}
        if isinstance(value, dict):  # as pairs, since an optimiser's keys are numbers
            return {"pairs": [[key, packed(item)] for key, item in value.items()]}
        return [packed(item) for item in value] if isinstance(value, list | tuple) else value

    layout = json.dumps(packed(state))
    with explained(f"Cannot write {path}", "Check that the disk has room."), staged_file(path) as scratch:
        save_file(tensors, scratch, {"layout": layout})


def load_checkpoint(path: Path) -> dict[str, Any]:
    with (
        explained(f"Cannot read {path}", "Remove it to train from the start.", also=(KeyError, TypeError)),
        safe_open(path, "pt") as file,
    ):

        def unpacked(value: Any) -> Any:
            if not isinstance(value, dict):
                return [unpacked(item) for item in value] if isinstance(value, list) else value
            if "tensor" in value:
                return file.get_tensor(value["tensor"]).clone()
            return {key: unpacked(item) for key, item in value["pairs"]}

        return unpacked(json.loads(file.metadata()["layout"]))
