"""Ask the logits whether the data's classes were matched to the right outputs."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F

from .._core.errors import InputError, warn
from .._core.masks import MASKED
from .._core.outliers import with_outliers_shrunk
from .classes import Task
from .predictions import Predictions

_FOLDS = 5
# More rows add time and no certainty. With thousands of classes the second limit binds.
_ROWS_OF_A_CLASS, _VALUES = 200, 1 << 25
# The odds against luck, in nats, for an order that people are known to use, and for one that a search found.
_USUAL_ORDER_NATS, _SEARCH_NATS = math.log(100), math.log(1000)
# With many rows, even a trifle is beyond luck. The classes that move must gain this much accuracy.
_SMALLEST_GAIN = 0.05


def check_matching(parts: Sequence[Predictions], stop: bool = True) -> None:
    """Stop, with the label map that fixes it, if another matching of the classes is better beyond luck.

    It only warns without `stop`, of classes that the user mapped, and of a model that is near chance.
    The rows' `groups` should be known, since a repeat of a row is no new evidence.
    """
    task, sample = parts[0].task, _Sample.of(parts)
    if sample is None:
        return
    now = np.arange(len(task.label_names))
    usual = max(_usual_orders(task), key=sample.accuracy, default=now)
    start = usual if sample.odds(sample.gains(usual, now)) > _USUAL_ORDER_NATS else now
    best = sample.searched(start)
    moved = set(np.flatnonzero(best != now).tolist())
    if moved:
        message = (
            f"{task.describe_matching()[:-1]}, but another matching is better beyond luck: the mean accuracy of "
            f"the classes would be {sample.accuracy(best):.0%}, not {sample.accuracy(now):.0%}. Save this label "
            "map as a JSON file and pass --label-map FILE (in Python, label_map=), or pass one that spells out "
            f"the present matching to keep it: {json.dumps(_label_map(task, best), ensure_ascii=False)}"
        )
        if stop and not moved <= task.mapped:
            raise InputError(message)
        warn(message)
    elif sample.near_chance():
        warn(
            f"The model is near chance on these rows, however the classes are matched: their mean accuracy is "
            f"{sample.accuracy(now):.1%}, and guessing gives {1 / len(sample.classes):.1%}. Check that the "
            "model, its preprocessing and the labels belong together."
        )


@dataclass(frozen=True)
class _Sample:
    """Some rows of each class that has any. A matching is an array with the output of each class id."""

    classes: np.ndarray
    labels: np.ndarray
    folds: np.ndarray
    weights: np.ndarray
    """Each class's rows weigh 1 in all, so that a bias towards common classes favours no matching."""
    standardised: torch.Tensor
    """The logits of `classes`, each with mean 0 and spread 1."""
    images: np.ndarray
    """The row of those for each of the `labels`, since one image may have many tags."""
    answers: np.ndarray

    @classmethod
    def of(cls, parts: Sequence[Predictions]) -> "_Sample | None":
        single = parts[0].task.classes == 1
        pairs = [_rows_and_classes(part) for part in parts]
        rows, labels = (torch.cat(each).numpy() for each in zip(*pairs, strict=True))
        classes, place, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        if len(classes) < 2:
            return None
        shuffled = np.random.default_rng(0).permutation(len(labels))
        order, ranks = shuffled[labels[shuffled].argsort(kind="stable")], np.empty_like(labels)
        ranks[order] = np.arange(len(labels)) - (sizes.cumsum() - sizes)[place[order]]
        most = int(np.clip(_VALUES // len(classes) ** 2, _FOLDS, _ROWS_OF_A_CLASS))
        owners, kept = np.repeat(np.arange(len(parts)), [len(each) for each, _ in pairs]), ranks < most
        columns = [0, 0] if single else classes
        (owners, rows), images = np.unique([owners[kept], rows[kept]], axis=1, return_inverse=True)
        images = images.ravel()
        values = (with_outliers_shrunk(part.scores)[0].values.cpu() for part in parts)
        logits = torch.cat([each[rows[owners == index, None], columns].float() for index, each in enumerate(values)])
        weights = 1 / sizes.clip(max=most)[place[kept]]
        masked = logits <= MASKED
        logits.masked_fill_(masked, torch.inf).masked_fill_(masked, min(float(logits.amin()), -MASKED))
        if single:
            logits[:, 0].neg_()
        elif not parts[0].task.multi_label:
            logits -= logits.mean(1, keepdim=True)
        answers, shares = logits.argmax(1), torch.from_numpy(np.bincount(images, weights) / len(classes)).float()
        logits -= shares @ logits
        logits /= (shares @ logits.square()).sqrt() + 1e-12
        # Sigmoids share no scale, so their answer is the label that stands out most. For a single one, that would let
        # the luck of a few rows set the threshold by which all others are judged.
        if parts[0].task.multi_label and not (single and sizes.min() < _FOLDS):
            answers = logits.argmax(1)
        return cls(
            classes, labels[kept], ranks[kept] % _FOLDS, weights, logits, images, classes[answers.numpy()[images]]
        )

    def accuracy(self, matching: np.ndarray) -> float:
        return float(self.weights @ (self.answers == matching[self.labels])) / len(self.classes)

    def gains(self, matching: np.ndarray, instead_of: np.ndarray) -> np.ndarray:
        """Each row's weight if the change makes it right, and minus that if it makes it wrong."""
        new, old = (self.answers == each[self.labels] for each in (matching, instead_of))
        return self.weights * (new.astype(float) - old)

    @staticmethod
    def odds(gains: np.ndarray) -> float:
        """Nats against so large a sum where each sign is a coin toss (Chernoff's bound)."""
        gains = gains[gains != 0]
        tilted = np.outer(2.0 ** np.arange(-4, 12, 0.5), gains)
        return float((tilted - np.logaddexp(tilted, -tilted) + math.log(2)).sum(1).max())

    def searched(self, start: np.ndarray) -> np.ndarray:
        """`start`, with those swaps that are found on some rows and pay on the others."""
        best = self._assigned(start, np.ones(len(self.labels), dtype=bool))
        if (best == start).all():
            return start
        gains = sum(
            self.gains(self._assigned(start, self.folds != fold), start) * (self.folds == fold)
            for fold in range(_FOLDS)
        )
        assert isinstance(gains, np.ndarray)
        cycles = [(cycle, gains[np.isin(self.labels, cycle)]) for cycle in _cycles(start.argsort()[best])]
        # Folds share rows, which can double the variance of a sum over many classes.
        all_pay = self.odds(gains) > 2 * _SEARCH_NATS
        result = start.copy()
        for cycle, own in cycles:
            alone = self.odds(own) > _SEARCH_NATS + math.log(len(self.classes) * len(cycle)) / 2
            if (all_pay or alone) and own.sum() > _SMALLEST_GAIN * len(cycle):
                result[cycle] = best[cycle]
        return result

    def _assigned(self, start: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """`start`, after classes whose rows prefer another output have traded theirs."""
        place = self.classes.searchsorted(self.labels[rows])
        sizes = np.bincount(place, minlength=len(self.classes))
        by_class, starts = map(torch.from_numpy, (self.images[rows][place.argsort()], sizes.cumsum() - sizes))
        means = F.embedding_bag(by_class, self.standardised, starts, mode="mean").numpy()
        outputs = start[self.classes]
        restless = (self.classes[means.argmax(1)] != outputs) | (sizes == 0)
        traders = np.flatnonzero(restless & np.isin(outputs, self.classes))
        matching = start.copy()
        if len(traders) > 1:
            from .assignment import best_columns  # SciPy is slow to import

            offered = self.classes.searchsorted(outputs[traders])
            matching[self.classes[traders]] = outputs[traders][best_columns(means[np.ix_(traders, offered)])]
        return matching

    def near_chance(self) -> bool:
        """Also with each class's bias taken out, since a model that only favours common classes can be repaired."""
        chance = 1 / len(self.classes)
        noise = math.sqrt(chance * (1 - chance) * float(self.weights @ self.weights)) * chance
        unbiased = replace(self, answers=self.classes[self.standardised.argmax(1).numpy()[self.images]])
        lead = max(each.accuracy(np.arange(self.classes[-1] + 1)) for each in (self, unbiased)) - chance
        return lead < min(2 * noise + chance / 10, (1 - chance) / 3)


def _rows_and_classes(part: Predictions) -> tuple[torch.Tensor, torch.Tensor]:
    labels = part.labels.cpu()
    if labels.ndim == 2 and labels.shape[1] > 1:
        rows, classes = (labels > 0).nonzero().T
    else:
        rows = (labels.flatten() >= 0).nonzero()[:, 0]
        classes = labels.flatten()[rows].long()
    counted = slice(None) if part.distinct is None else torch.isin(rows, part.distinct)
    return rows[counted], classes[counted]


def _cycles(permutation: np.ndarray) -> Iterator[list[int]]:
    waiting = set(np.flatnonzero(permutation != np.arange(len(permutation))).tolist())
    while waiting:
        cycle = [min(waiting)]
        while (following := int(permutation[cycle[-1]])) != cycle[0]:
            cycle.append(following)
        waiting -= set(cycle)
        yield cycle


def _data_classes(task: Task) -> dict[str, int]:
    ids = {str(index): index for index in range(len(task.label_names))} if task.matched_by == "id" else {}
    return ids | dict(task.data_classes)


def _usual_orders(task: Task) -> Iterator[np.ndarray]:
    """The orders that folder readers give the data's names: as text or by number, with case or without."""
    theirs = _data_classes(task)
    if sorted(theirs.values()) != list(range(len(task.label_names))):
        return

    def padded(name: str) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)

    for key in (lambda _: 0, str, str.casefold, padded, lambda name: padded(name).casefold()):
        yield np.argsort([theirs[name] for name in sorted(theirs, key=key)])


def _label_map(task: Task, matching: np.ndarray) -> dict[str, str | int]:
    """By name, and only what must change, where names did the matching. Otherwise by id, and whole."""
    names, by_name = task.label_names, task.matched_by == "name"
    return {
        theirs: names[new] if by_name and names.count(names[new]) == 1 else new
        for theirs, old in _data_classes(task).items()
        if (new := int(matching[old])) != old or old in task.mapped or not by_name
    }
