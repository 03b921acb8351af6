"""The other names of ImageNet's classes, from timm's tables."""

from functools import cache

from ..task import Task

_FIRST_CLASS = ("tench", "n01440764")


def imagenet_synonyms(task: Task, presumed: bool) -> tuple[tuple[str, ...], ...]:
    """Each class's description and WordNet id, if the names are ImageNet's, or absent and `presumed` to be."""
    if not (task.names[0].startswith(_FIRST_CLASS) if task.named else presumed) or task.classes < 1000:
        return ()
    table = _table(task.classes)
    agreeing = sum(name.startswith((each[0][:3], each[1])) for name, each in zip(task.names, table, strict=False))
    return table if not task.named or agreeing > 0.9 * task.classes else ()


@cache
def _table(classes: int) -> tuple[tuple[str, ...], ...]:
    from timm.data import ImageNetInfo, infer_imagenet_subset

    if (subset := infer_imagenet_subset({"num_classes": classes})) is None:
        return ()
    info = ImageNetInfo(subset)
    return tuple(zip(info.label_descriptions(), info.label_names(), strict=True))
