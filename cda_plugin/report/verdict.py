"""What a report comes to, in plain words."""

import torch

from .classes import FEWEST_TO_JUDGE, strict_z
from .lines import Line, decimals_for, headlines, lines, written
from .results import GROUPS, Report

_NAMED_CLASSES = 3
_BY_GROUP = ("accuracy", "ece", "micro_f1", "mean_average_precision")
_COMMONNESS = {"many": "common", "medium": "middling", "few": "rare"}


def verdict(report: Report, lacks_classes: bool = False) -> dict[str, list[str]]:
    """Sentences under their headings. What got worse comes before what is in doubt."""
    scored = int(report.views[0].by_class["rows"].count_nonzero())
    scope = f" on the {scored:,} of {len(report.class_names):,} classes that have rows" if lacks_classes else ""
    judged = [(line.title + scope, line) for line in headlines(report)]
    for group in GROUPS:
        size = report.group_sizes.get(group, 0)
        whose = f"the {size:,} {_COMMONNESS[group]} {'label' if report.multi_label else 'class'}"
        whose += "" if size == 1 else "s" if report.multi_label else "es"
        found = lines(report, group) if len(report.group_sizes) > 1 else ()
        judged += [(f"{line.title} on {whose}", line) for line in found if line.metric.name in _BY_GROUP]
    if not report.difference:
        return {"Scores": _scores(judged), "How far to trust it": _trust(report)}
    parts = {
        "Better": [_moved(report, *each) for each in judged if each[1].verdict == "better"],
        "Worse": [_moved(report, *each) for each in judged if each[1].verdict == "worse"] + _lost_classes(report),
        "Too uncertain to call": [_moved(report, *each) for each in judged if each[1].verdict == "uncertain"],
        "How far to trust it": _trust(report),
    }
    for heading in ("Better", "Worse"):
        parts[heading] = parts[heading] or ["Nothing beyond luck."]
    return {heading: sentences for heading, sentences in parts.items() if sentences}


def _scores(judged: list[tuple[str, Line]]) -> list[str]:
    return ["{} is {} ({}).".format(subject, *line.values[0]) for subject, line in judged]


def _moved(report: Report, subject: str, line: Line) -> str:
    before, after = (view.intervals[line.key].value for view in report.views)
    way = "went" if line.verdict == "uncertain" else "fell" if after < before else "rose"
    decimals = 1 if line.metric.percent and min(before, after) > 0.01 else decimals_for(line.metric, before, after)
    if written(line.metric, before, decimals) == written(line.metric, after, decimals):
        decimals = max(decimals, decimals_for(line.metric, before - after))
    return f"{subject} {way} from {written(line.metric, before, decimals)} to {written(line.metric, after, decimals)}."


def _named(texts: list[str]) -> str:
    rest = len(texts) - _NAMED_CLASSES
    return ", ".join(texts[:_NAMED_CLASSES]) + (f" and {rest:,} more" if rest > 0 else "")


def _lost_classes(report: Report) -> list[str]:
    """The rows that a class lost are at least its fall in recall, and are judged as a sign test would."""
    before, after = (view.by_class["recall"] for view in report.views)
    rows = report.views[0].by_class["rows"] / report.facts["repetition"]
    lost = ((before - after) * rows).nan_to_num(0)
    spread = (rows * torch.minimum(before + after, 2 - before - after)).sqrt()
    clear = (lost > 1.96 * spread) & (lost > strict_z(len(before)) ** 2)
    worst = [index for index in (after - before).nan_to_num(0).argsort(stable=True).tolist() if clear[index]]
    texts = [f"{report.class_names[index]!r} ({before[index]:.0%} to {after[index]:.0%})" for index in worst]
    return [f"Recall fell for {_named(texts)}."] if texts else []


def _trust(report: Report) -> list[str]:
    view = report.views[-1]
    line = next(line for line in lines(report) if line.key == "ece")
    shown = (
        "The stated probabilities are off"
        if view.intervals["ece"].low > 0
        else "These rows show no miscalibration overall"
    )
    floor = f"a perfectly calibrated model would score about {line.if_calibrated}"
    sentences = [f"{shown}: ECE is {line.values[-1][0]}, where {floor}."]
    if off := [
        f"{row['name']!r} (says {row['confidence']:.0%}, right {row['precision']:.0%})"
        for row in report.per_class
        if row["beyond_luck"]
    ]:
        sentences.append(f"Do not take the confidence at its word for {_named(off)}.")
    if unseen := [
        repr(row["name"]) for row in report.per_class if row["rows"] >= FEWEST_TO_JUDGE and not row["predicted"]
    ]:
        sentences.append(f"It never answers {_named(unseen)}.")
    return sentences
