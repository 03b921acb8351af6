"""`calibration.json` and the arrays beside it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import xxhash
from torch import Tensor

from .._core.errors import InputError, explained
from .._core.files import check_readable, read_text, staged_file

FORMAT_VERSION = 2
FILE_NAME = "calibration.json"
_MAX_ARRAY_BYTES = 16 << 30
_VERSION_1_ARRAYS = ("temperature", "bias", "prior", "class_counts", "label_counts")
ADVICE = f"Use a {FILE_NAME} written by cda_plugin, with its .safetensors file beside it."


def _files(path: Path) -> tuple[Path, Path]:
    file = path / FILE_NAME if path.is_dir() else path
    return file, file.with_name(f"{file.name.removesuffix('.json')}.safetensors")


def write_stored(path: Path, settings: Mapping[str, Any], arrays: Mapping[str, Tensor]) -> None:
    """The JSON file holds a hash of the other, so that two halves of different saves are never read as one."""
    file, arrays_file = _files(path)
    content = safetensors.torch.save({name: array.cpu().contiguous() for name, array in arrays.items()})
    header = {"format_version": FORMAT_VERSION, **settings, "arrays_hash": xxhash.xxh3_128_hexdigest(content)}
    with staged_file(file) as text, staged_file(arrays_file) as binary:
        binary.write_bytes(content)
        text.write_text(json.dumps(header, indent=1), encoding="utf-8")


def read_stored(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The settings and the arrays of any format version, from the JSON file or its folder."""
    file, arrays_file = _files(path)
    with explained(f"Cannot read {file}", ADVICE, also=(KeyError, TypeError)):
        settings = dict(json.loads(read_text(file)))
        if settings["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{file} has format version {settings['format_version']}, newer than version "
                f"{FORMAT_VERSION} that this release reads. Upgrade cda_plugin."
            )
        if settings["format_version"] == 1:
            lists = {name: settings.pop(name) for name in _VERSION_1_ARRAYS}
            return settings, {name: torch.tensor(values) for name, values in lists.items() if values is not None}
        if not arrays_file.exists():
            raise InputError(f"There is no {arrays_file}, which holds the numbers of {file.name}. Copy both files.")
        check_readable(arrays_file, _MAX_ARRAY_BYTES)
        content = arrays_file.read_bytes()
        if xxhash.xxh3_128_hexdigest(content) != settings["arrays_hash"]:
            raise InputError(f"{arrays_file} was not saved with {file.name}. Copy both files from one save.")
        return settings, safetensors.torch.load(content)
