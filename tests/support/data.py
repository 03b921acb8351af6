import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

CHANNEL = {"cat": 0, "dog": 1, "eel": 2}
SIZES = {"train": {"cat": 24, "dog": 10, "eel": 4}, "test": {"cat": 13, "dog": 12, "eel": 12}}


def picture(channels, rng, size=16):
    """Noise, tinted in the given channels but not always enough to tell."""
    tint = rng.normal(110, 25, 3)
    tint[channels] += 50
    return Image.fromarray((tint + rng.normal(0, 10, (size, size, 3))).clip(0, 255).astype(np.uint8))


def write_image_folder(folder, sizes=SIZES, seed=0):
    rng = np.random.default_rng(seed)
    for split, classes in sizes.items():
        for name, count in classes.items():
            (folder / split / name).mkdir(parents=True)
            for number in range(count):
                picture(CHANNEL.get(name, 0), rng).save(folder / split / name / f"{number}.png")
    return folder


def write_tagged(folder, form="ids", names=tuple(CHANNEL)):
    """A multi-label data set whose labels are lists of "ids", lists of "names", or "hot" rows."""
    import datasets

    rng, splits = np.random.default_rng(0), {}
    for split, rows in (("train", 40), ("test", 40)):
        hot = rng.random((rows, 3)) < [0.6, 0.4, 0.2]
        ids = [np.flatnonzero(row).tolist() for row in hot]
        labels = {"ids": ids, "names": [[names[i] for i in row] for row in ids], "hot": hot.astype(float).tolist()}
        splits[split] = datasets.Dataset.from_dict(
            {"image": [picture(row, rng) for row in ids], "labels": labels[form]}
        )
        if form == "ids":
            splits[split] = splits[split].cast_column("labels", datasets.List(datasets.ClassLabel(names=list(names))))
    datasets.DatasetDict(splits).save_to_disk(folder)
    return folder


def calibrated_logits(rows, classes, separation=2.0, prior=None, seed=0):
    """Logits that are exactly calibrated for balanced classes, with labels drawn from `prior`."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.multinomial(torch.ones(classes) if prior is None else prior, rows, True, generator=generator)
    noise = torch.randn(rows, classes, generator=generator)
    return separation * (noise + separation * F.one_hot(labels, classes)), labels


def long_tailed_logits(rows=600, classes=8, seed=0):
    """An overconfident model that favours its common classes, on balanced rows: logits, labels, counts."""
    counts = torch.logspace(2.7, 0.7, classes).round()
    logits, labels = calibrated_logits(rows, classes, 1.5, seed=seed)
    return 2 * (logits + counts.log()), labels, counts


def swatches(colour, count, seed=0, noise=0.1):
    """Plain images near one colour. The same colour and seed give the same images."""
    rng = np.random.default_rng([seed, *(100 * colour).int().tolist()])
    tints = (255 * (colour.numpy() + rng.normal(0, noise, (count, 3))).clip(0, 1)).astype(np.uint8)
    return [Image.new("RGB", (8, 8), tuple(tint)) for tint in tints]


def write_swatches(folder, colours, names, **sizes):
    """An image folder. Each keyword is a split, with one size or a size for each class."""
    for seed, (split, size) in enumerate((sizes or {"val": 10, "test": 10}).items()):
        for colour, name, count in zip(colours, names, np.broadcast_to(size, len(names)), strict=True):
            (folder / split / name).mkdir(parents=True)
            for number, image in enumerate(swatches(colour, count, seed)):
                image.save(folder / split / name / f"{number:03}.png")
    return folder


def swatch_split(colours, names, count=10, seed=0):
    """A `datasets` split, whose labels are bare ids if there are no names."""
    import datasets

    images = [image for colour in colours for image in swatches(colour, count, seed)]
    split = datasets.Dataset.from_dict({"image": images, "label": np.arange(len(colours)).repeat(count)})
    return split if names is None else split.cast_column("label", datasets.ClassLabel(names=list(names)))


def flawed_logits(flaw, rows, classes=40, seed=0):
    """Balanced rows from a calibrated model that one `flaw` has spoilt: logits, labels, counts."""
    truth, labels = calibrated_logits(rows, classes, seed=seed)
    counts = torch.logspace(3, 0.7, classes)
    size, noise = counts.log() - counts.log().mean(), torch.randn(classes, generator=torch.Generator().manual_seed(9))
    scale, bias = {
        "bias by size": (1, size),
        "scale by size": ((0.25 * size).exp(), 0),
        "bent bias": (1, size.square() / 2),
        "own bias": (1, 1.5 * noise),
        "own scale": ((0.4 * noise).exp(), 0),
        "all": ((0.2 * size + 0.2 * noise).exp(), size + size.square() / 3 + noise.flip(0)),
    }[flaw]
    return 2 * (scale * truth + bias), labels, counts


def entangled_logits(rows, classes=12, seed=0, multi_label=False):
    """Logits in which each class leaks into others, which only a matrix undoes: logits, labels, the truth."""
    truth, labels = calibrated_logits(rows, classes, seed=seed)
    truth = truth - truth.mean(1, keepdim=True)
    if multi_label:
        truth = truth - 3
        labels = torch.bernoulli(truth.sigmoid(), generator=torch.Generator().manual_seed(seed))
    leak = torch.randn(classes, classes, generator=torch.Generator().manual_seed(1)) * 0.6 / classes**0.5
    return truth + truth @ leak, labels, truth


def hard_tail_logits(rows, classes, ratio=1, seed=0):
    """Logits of a model that is worse on the later classes, which are up to `ratio` times rarer."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.multinomial(ratio ** -torch.linspace(0, 1, classes), rows, True, generator=generator)
    lead = torch.linspace(3.5, 1.8, classes)[labels, None] * F.one_hot(labels, classes)
    return 2.5 * (torch.randn(rows, classes, generator=generator) + lead), labels
