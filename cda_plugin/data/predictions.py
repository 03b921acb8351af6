"""Saved logits with their labels: written as npz; read from npz, safetensors, Parquet or CSV."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..checks import checked_scores
from ..counts import LABEL_COLUMNS, checked_counts
from ..errors import InputError, check_choice, explained, listed
from ..files import check_readable
from ..tensors import as_tensor, working_dtype
from .labels import LabelCodec
from .score_tables import LOGIT_NAMES, PROBABILITY_NAMES, SCORE_NAMES, read_csv, read_parquet

FILE_NAME = "predictions.npz"
MAX_BYTES = 16 << 30
Kind = Literal["logits", "probs"]


class Rows(NamedTuple):
    logits: Tensor
    labels: Tensor

    def take(self, rows: Tensor) -> "Rows":
        return Rows(self.logits[rows], self.labels[rows])


@dataclass(frozen=True)
class Predictions:
    scored: Rows
    calibration: Rows | None = None
    class_counts: Tensor | None = None
    class_names: list[str] | None = None

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {"class_counts": self.class_counts, "class_names": self.class_names}
        for prefix, rows in (("test", self.scored), ("val", self.calibration)):
            arrays |= {f"{prefix}_{name}": values for name, values in rows._asdict().items()} if rows else {}
        stored: dict[str, Any] = {
            name: np.asarray(values) for name, values in arrays.items() if values is not None
        }
        np.savez(path, **stored)


def read_predictions(path: Path, kind: Kind | None = None, label_column: str | None = None) -> Predictions:
    """`kind` says what the scores are. It may be left out where their name in the file says it."""
    readers = {".npz": _read_npz, ".safetensors": _read_safetensors}
    table_readers = {".parquet": read_parquet, ".csv": read_csv, ".tsv": read_csv, ".txt": read_csv}
    suffix = path.suffix.lower()
    check_readable(path, MAX_BYTES)
    check_choice("predictions file type", suffix, [*readers, *table_readers])
    with explained(
        f"Cannot read {path}", "Save plain numbers: scores with one column per class, and labels."
    ):
        arrays = readers[suffix](path) if suffix in readers else table_readers[suffix](path, label_column)
    arrays = {name.lower(): values for name, values in arrays.items()}
    names = [str(name) for name in arrays["class_names"]] if "class_names" in arrays else None
    label_keys = (
        (label_column.lower(), "labels") if label_column else (*LABEL_COLUMNS, "targets", "references", "y")
    )
    found = {prefix: _rows(arrays, prefix, label_keys, kind, names, path) for prefix in ("", "test_", "val_")}
    scored = found[""] or found["test_"] or found.pop("val_")
    if scored is None:
        raise InputError(
            f"{path} holds {listed(arrays)}. Name the scores 'logits' or 'probs', with 'labels'."
        )
    counts = (
        checked_counts(arrays["class_counts"], scored.logits.shape[1]) if "class_counts" in arrays else None
    )
    return Predictions(scored, found.get("val_"), counts, names)


def _rows(
    arrays: dict[str, Any],
    prefix: str,
    label_keys: tuple[str, ...],
    kind: Kind | None,
    names: list[str] | None,
    path: Path,
) -> Rows | None:
    present = [name for name in SCORE_NAMES if prefix + name in arrays]
    label_key = next((prefix + name for name in label_keys if prefix + name in arrays), None)
    if not present or label_key is None:
        return None
    said = {
        name: "logits" if name in LOGIT_NAMES else "probs" if name in PROBABILITY_NAMES else kind
        for name in present
    }
    name = next((name for name in present if said[name] and kind in (None, said[name])), None)
    if name is None and kind:
        raise InputError(
            f"{path} calls its scores {present[0]!r}, but --scores is {kind}. Correct one of them."
        )
    if name is None:
        raise InputError(f"{path} does not say what its scores are. Pass --scores logits or --scores probs.")
    values = as_tensor(arrays[prefix + name], name)
    values = values.to(working_dtype(values)).reshape(len(values), -1) if values.numel() else values
    labels = arrays[label_key]
    if isinstance(labels, list) or getattr(labels.dtype, "kind", "") == "U":
        labels = LabelCodec(values.shape[-1], names).encode(
            labels if isinstance(labels, list) else labels.tolist()
        )
    labels = as_tensor(labels, "labels")
    if said[name] == "logits":
        checked_scores(values, None, labels)
        return Rows(values, labels)
    return Rows(_as_logits(values, checked_scores(None, values, labels).multi_label), labels)


def _as_logits(probs: Tensor, multi_label: bool) -> Tensor:
    """A stored 0 or 1 was rounded, so it becomes half of the nearest distance that the file can show."""
    low = float(probs.masked_fill(probs == 0, 1).min().clamp(max=1e-6)) / 2 or torch.finfo(probs.dtype).tiny
    logits = probs.clamp(min=low).log()
    return logits - (1 - probs).clamp(min=low).log() if multi_label else logits


def _read_npz(path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        if (size := sum(entry.file_size for entry in archive.infolist())) > MAX_BYTES:
            raise InputError(f"{path} unpacks to {size:,} bytes; the limit is {MAX_BYTES:,}. Use fewer rows.")
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)


def _read_safetensors(path: Path) -> dict[str, Any]:
    from safetensors.torch import load_file

    return dict(load_file(path))
