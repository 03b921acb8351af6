"""`cda predict`."""

import os
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from .._core.errors import printable
from .._core.process import in_turn, this_process
from ..calibration import Calibration
from ..data.batches import Batch, Batching
from ..data.roles import images_to_answer
from ..data.sources import DataSource
from ..decisions import Rule
from ..export.folder import ModelSource
from ..io.spreadsheets import check_new_table, write_table
from ..models.predict import forward_batches
from ..task import Task
from .config import PredictConfig

Row = dict[str, Any]
_NOT_FINITE = "The model's output is not finite. Check its weights, and their precision."


@dataclass(frozen=True)
class Answered:
    """How many rows were written, and how many of them hold an error or an accepted answer."""

    rows: int
    errors: int
    accepted: int | None
    calibrated: bool

    def __str__(self) -> str:
        accepted = "" if self.accepted is None else f", {self.accepted:,} accepted"
        raw = "" if self.calibrated else " The model has no calibration, so its probabilities are its own."
        return f"{self.rows:,} images{accepted}, {self.errors:,} without an answer.{raw}"


def predict(config: PredictConfig) -> Answered | None:
    """Write one row for each image, as the rows come. Under `accelerate launch` the main process writes."""
    check_new_table(config.output)
    process, source = this_process(), config.part(DataSource, dataset=config.images)
    images = images_to_answer(source, config.split, config.image_column)
    classifier, calibration = config.part(ModelSource).load()
    task = classifier.task if calibration is None else calibration.task
    names = (
        task.label_names
        if task.named or not classifier.task.synonyms
        else [each[0] for each in classifier.task.synonyms]
    )
    classifier.model.to(process.device)
    batches = forward_batches(classifier, images, config.part(Batching, process=process), tolerant=True)
    given = Path(config.images).expanduser().absolute()
    root = f"{given.parent if given.is_file() else given}{os.sep}"
    parts = (
        _rows(batch, [] if logits is None else _answers(logits, task, names, calibration), root)
        for logits, batch in batches
    )
    rows, seen = (row for part in in_turn(parts, process) for row in part), Counter[str]()
    if not process.is_main:
        deque(rows, maxlen=0)
        return None

    def counted(row: Row) -> Row:
        seen.update(key for key in ("file", "error", "accepted") if row.get(key))
        return row

    write_table(config.output, _columns(task), map(counted, rows))
    accepts = calibration is not None and "acceptance" in calibration.rules
    return Answered(seen["file"], seen["error"], seen["accepted"] if accepts else None, calibration is not None)


def _has_tags(task: Task) -> bool:
    return bool(task.multi_label) and task.classes > 1


def _columns(task: Task) -> dict[str, Any]:
    label, probability = ([str], [float]) if _has_tags(task) else (str, float)
    return {"file": str, "label": label, "probability": probability, "accepted": bool, "shortlist": [str], "error": str}


def _rows(batch: Batch, answers: list[Row], root: str) -> list[Row]:
    """Files are named from the folder that was given."""
    waiting = iter(answers)
    return [
        {"file": printable(file.removeprefix(root))}
        | (next(waiting) if error is None else {"error": printable(error.replace(root, ""))})
        for file, error in zip(batch.files, batch.errors, strict=True)
    ]


def _answers(logits: Tensor, task: Task, names: Any, calibration: Calibration | None) -> list[Row]:
    logits, rules = (logits, {}) if calibration is None else (calibration(logits), calibration.rules)
    probs = logits.sigmoid() if task.multi_label else logits.softmax(1)
    broken = probs.isnan().any(1)
    answers = iter(() if broken.all() else _decided(probs[~broken], task, names, rules))
    return [{"error": _NOT_FINITE} if each else next(answers) for each in broken.tolist()]


def _decided(probs: Tensor, task: Task, names: Any, rules: Mapping[str, Rule]) -> list[Row]:
    tagged = rules["tags"](probs=probs) if "tags" in rules else probs >= 0.5

    def likeliest_first(chosen: Tensor) -> Iterator[list[int]]:
        for row, ids in zip(probs, (each.nonzero()[:, 0] for each in chosen), strict=True):
            yield ids[row[ids].argsort(descending=True, stable=True)].tolist()

    if _has_tags(task):
        return [
            {"label": [names[tag] for tag in tags], "probability": [round(each, 7) for each in row[tags].tolist()]}
            for row, tags in zip(probs, likeliest_first(tagged), strict=True)
        ]
    if task.multi_label:
        best, chances = tagged[:, 0].long(), probs.where(tagged, 1 - probs)[:, 0]
    else:
        best = (tagged.byte() if "tags" in rules else probs).argmax(1)
        chances = probs.gather(1, best[:, None])[:, 0]
    columns = {
        "label": [names[each] for each in best.tolist()],
        "probability": [round(each, 7) for each in chances.tolist()],
    }
    if "acceptance" in rules:  # its promise is for the top class, which an operating point may overrule
        columns["accepted"] = (rules["acceptance"](probs=probs) & (best == probs.argmax(1))).tolist()
    if "shortlist" in rules:
        columns["shortlist"] = [
            [names[each] for each in ids] for ids in likeliest_first(rules["shortlist"](probs=probs))
        ]
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
