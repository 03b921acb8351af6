"""Images on disk as splits, from the text files that ImageNet-LT and Places-LT publish."""

from pathlib import Path

from .._core.errors import InputError, listed
from .._core.files import read_text
from .disk import image_in, no_such_image
from .listing import ROLES, Listing


def list_split_files(lists: Path, images: Path) -> dict[str, Listing]:
    """Each file holds `relative/path label` lines."""
    splits = {}
    for role, names in ROLES.items():
        found = [file for file in sorted(lists.glob("*.txt")) if file.stem.lower().rpartition("_")[2] in names]
        if len(found) > 1:
            raise InputError(f"{lists} has several {role} lists: {listed(file.name for file in found)}. Keep one.")
        if found:
            splits[role] = _read_split_file(found[0], images.absolute())
    if not splits:
        raise InputError(f"{lists} has no split files. Name them like ImageNet_LT_train.txt, _val.txt and _test.txt.")
    return splits


def _read_split_file(file: Path, root: Path) -> Listing:
    paths, labels = [], []
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        *name, label = line.strip().rsplit(maxsplit=1)
        if not name or not label.isdecimal():
            raise InputError(f"{file}, line {number}: {line[:80]!r} is not 'relative/path label'. Fix that line.")
        typed = name[0].strip('"')
        if (path := image_in([root], typed)) is None:
            raise no_such_image(f"{file}, line {number}", root / typed)
        paths.append(path)
        labels.append(int(label))
    if not paths:
        raise InputError(f"{file} has no rows. Write one 'relative/path label' line for each image.")
    return Listing(paths, labels)
