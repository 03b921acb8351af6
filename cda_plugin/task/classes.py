"""A classifier's classes, and the one function that finds a class by what someone calls it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Literal, TypeAlias

from .._core.errors import InputError, listed

LabelMap: TypeAlias = Mapping[Any, str | int]
"""From the data's name or id for a class to the model's name or id."""
_USE_A_MAP = "Say which class each one is with a label map (--label-map, or label_map=)."


def normalised(name: str) -> str:
    """A name without the differences in case and spacing that typing and file systems introduce."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name)).strip().casefold()


def _placeholders(classes: int) -> tuple[str, ...]:
    return tuple(f"LABEL_{index}" for index in range(classes))


@dataclass(frozen=True)
class Task:
    """The classes of a model's outputs, in their order.

    Attributes:
        multi_label: Whether the outputs are sigmoids. None until the model or the data has said.
        synonyms: Other names of each class, such as ImageNet's WordNet ids. The first is fit to show.
        data_classes: What the data calls each class, once the two are matched.
        matched_by: How they were matched, apart from those that the user `mapped`.
    """

    names: tuple[str, ...]
    multi_label: bool | None = None
    synonyms: tuple[tuple[str, ...], ...] = field(default=(), compare=False, repr=False)
    data_classes: Mapping[str, int] = field(default_factory=dict, compare=False, repr=False)
    matched_by: Literal["name", "position", "id", "label map"] = field(default="id", compare=False)
    mapped: frozenset[int] = field(default=frozenset(), compare=False, repr=False)

    @classmethod
    def of(cls, classes: int, names: Iterable[object] | None = None, multi_label: bool | None = None) -> "Task":
        """Without names, the classes get the placeholders that transformers would give them."""
        known = _placeholders(classes) if names is None else tuple(map(str, names))
        if len(known) != classes:
            raise InputError(f"There are {len(known)} class names for {classes} classes. Pass one for each.")
        return cls(known, True if classes == 1 else multi_label)

    @property
    def classes(self) -> int:
        return len(self.names)

    @cached_property
    def named(self) -> bool:
        return self.names != _placeholders(self.classes)

    @property
    def label_names(self) -> tuple[str, ...]:
        """What each class id of a label means. A single output is the second of two classes."""
        return (f"not {self.names[0]}", *self.names) if self.classes == 1 else self.names

    def ids(self, keys: Sequence[object], source: str) -> list[int]:
        """The class that each key means: all by name if they can be, and else all by id."""
        texts = [str(key) for key in keys]
        if tuple(texts) == self.label_names and not self.mapped:
            return list(range(len(texts)))  # this holds even where two classes share a name
        by_name: list[Any] = [self.find(text) for text in texts]
        are_ids = all(text.isdecimal() and int(text) < len(self.label_names) for text in texts)
        by_id = [int(text) for text in texts] if are_ids else None
        if None not in by_name:
            if by_id not in (None, by_name) and self.named and isinstance(keys[0], Integral):
                raise InputError(
                    f"The keys of {source} are numbers, and so are the class names ({listed(self.names, 5)}). "
                    "Write the keys as text to mean names, or pass a list in the model's order."
                )
            return by_name
        if by_id is None:
            unknown = dict.fromkeys(text for text, found in zip(texts, by_name, strict=True) if found is None)
            if all(map(str.isdecimal, texts)):
                unknown = dict.fromkeys(text for text in unknown if int(text) >= len(self.label_names)) or unknown
            ours = f"whose classes are {listed(self.names)}" if self.named else "which has no class names"
            raise InputError(f"{listed(unknown)} in {source} match no single class of the model, {ours}. {_USE_A_MAP}")
        return by_id

    def find(self, name: str) -> int | None:
        """A class by its name as typed, else normalised, else by one of its comma-separated synonyms."""
        exact, loose = self._index
        return exact.get(name, loose.get(normalised(name)))

    def knows(self, names: Iterable[str]) -> bool:
        return all(self.find(name) is not None for name in names)

    def has_in_another_order(self, names: Iterable[str]) -> bool:
        return self.named and any(self.find(name) not in (None, index) for index, name in enumerate(names))

    @cached_property
    def _index(self) -> tuple[dict[str, int], dict[str, int]]:
        own = [(name, index) for index, name in enumerate(self.label_names)]
        own += [(name, index) for index, names in enumerate(self.synonyms) for name in names]
        parts = [(part, index) for name, index in own for part in name.split(",")]
        loose: dict[str, int] = {}
        for pairs in (parts, own, self.data_classes.items()):
            loose |= _unique((normalised(name), index) for name, index in pairs)
        return _unique(own) | dict(self.data_classes), loose

    def data_ids(self, names: Sequence[str] | None, count: int) -> list[int]:
        """The class of each of the data's `count` classes, which go by id where they have no names."""
        if names is not None:
            return self.ids(names, "the data")
        return [self.data_classes.get(str(index), index) if self.mapped else index for index in range(count)]

    def matched(self, names: Sequence[str] | None, label_map: LabelMap | None = None) -> "Task":
        """This task as data with these class names, or with class ids, sees it.

        A label map decides first, and then names. A model without names takes the rest in the data's order.
        """
        given = self._targets(label_map or {}, names)
        task = replace(self, data_classes={**self.data_classes, **given}, mapped=self.mapped | set(given.values()))
        if names is None:
            return task
        if tuple(names) == self.names and self.classes > 1 and not task.mapped:
            return replace(task, data_classes={name: index for index, name in enumerate(names)}, matched_by="name")
        size, rest = len(self.label_names), [name for name in names if name not in given]
        known = {name: found for name in rest if (found := self.find(name)) is not None}
        by_name = self.named if self.classes > 1 else len(known) == len(rest)
        by_name = by_name or (self.classes > 1 and 2 * len(known) > len(rest))
        if len(names) != size and rest and not (by_name and known):
            raise InputError(
                f"The data has {len(names)} classes ({listed(names, 5)}) but the model has {self.classes}, and "
                f"no names in common. Use the model that was trained on them. {_USE_A_MAP}"
            )
        if by_name:
            found_ids = self.ids(rest, "the data") if rest else []
        else:  # what a single output is not named after is its negative
            known = known if self.classes == 1 else {}
            free = iter(sorted(set(range(size)) - task.mapped - set(known.values())))
            found_ids = [known[name] if name in known else next(free) for name in rest]
        uses = Counter(index for _, index in set(zip(map(normalised, rest), found_ids, strict=True)))
        if twins := [name for name, index in zip(rest, found_ids, strict=True) if uses[index] > 1]:
            raise InputError(f"{listed(twins)} match the same class of the model. {_USE_A_MAP}")
        theirs = dict(zip(rest, found_ids, strict=True)) | given
        return replace(
            task,
            names=self._names_after(theirs, by_synonym=bool(known) or len(names) < size),
            data_classes={**self.data_classes, **theirs},
            matched_by="name" if known else "position" if rest else "label map",
        )

    def _names_after(self, theirs: Mapping[str, int], by_synonym: bool) -> tuple[str, ...]:
        """A model without names takes the data's."""
        if self.named:
            return self.names
        if self.synonyms and by_synonym:
            return tuple(names[0] for names in self.synonyms)
        by_id = {index: name for name, index in reversed(list(theirs.items()))}
        return tuple(by_id.get(index, name) for index, name in enumerate(self.label_names))[-self.classes :]

    def _targets(self, label_map: LabelMap, names: Sequence[str] | None) -> dict[str, int]:
        """A label map as class ids, under the data's own spelling of each name."""
        if not isinstance(label_map, Mapping):
            raise InputError(f"label_map is {label_map!r:.60}. Pass a dict from the data's names to the model's.")
        theirs, targets, strangers = Task(tuple(names or ())), {}, []
        for key, target in label_map.items():
            place = theirs.find(str(key))
            if place is None and (names is not None or not str(key).isdecimal()):
                if str(target).isdecimal() or self.find(str(target)) is not None:  # else a table's header
                    strangers.append(key)
                continue
            is_id = isinstance(target, Integral) and 0 <= target < len(self.label_names)
            name = str(key) if place is None else theirs.label_names[place]
            targets[name] = int(target) if is_id else self.ids([target], "the label map")[0]
        # A map that covers the data may list more; otherwise a stranger is a slip of the hand.
        if label_map and (not targets or (strangers and len(targets) != len(names or ()))):
            known = f"classes are {listed(names)}" if names else "labels are class ids"
            raise InputError(
                f"The label map has the keys {listed(strangers or label_map)}, but the data's {known}. "
                "Write the data's class first, and the model's second."
            )
        return targets

    def describe_matching(self) -> str:
        how = {
            "name": "by name",
            "position": "by position, in the data's order",
            "id": "by class id, in the model's order",
            "label map": "by the label map",
        }[self.matched_by]
        partly = self.mapped and self.matched_by != "label map"
        return f"Classes were matched {'by the label map, and otherwise ' if partly else ''}{how}."


def _unique(pairs: Iterable[tuple[str, int]]) -> dict[str, int]:
    distinct = set(pairs)
    uses = Counter(key for key, _ in distinct)
    return {key: index for key, index in distinct if uses[key] == 1}
