"""Find rows that repeat one another: copies, augmented views, or frames of one burst.

They are no new evidence, and one that is held out flatters whatever was fitted on its twin. Seen from their class's
centre, unrelated rows point the same way about as often as opposite ways, so the opposite pairs show what luck does.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .._core.checks import rarest_labels
from .._core.kernels import first_rows, spectrum
from .._core.masks import MASKED
from .._core.outliers import with_outliers_shrunk
from .._core.scores import Scores
from .._core.tensors import without_autocast
from ..task import Predictions

TWINS = 0.1
"""For the test, a pair's cosine must lie this share of the way from what luck gives to 1."""
HIDDEN_ERRORS, HIDDEN_SHARE, SPARE_ERRORS = 0.15, 0.02, 3
"""Rows are grouped only where twins hide that share of the errors and that of the rows, beyond so many rows."""
CLUMPED = 10
"""Or where the far rows' widest gap between neighbours is so many times their usual one. Luck gives about 5."""
REACH = 1.5
"""Twins then lie within so many times the size of a large clump."""
ONE_BURST = 0.7
"""A class is one group if its variance is below this share of the usual one."""
COPIED_SHARE = 0.1
"""Exact copies are grouped even where they hide no error, once they are this share of the rows."""
# With fewer rows or columns, twins cannot be told from luck, nor copies from rounded scores.
_FEWEST_ROWS, _FEWEST_COLUMNS, _CLUMPED_COLUMNS, _COPIED_COLUMNS = 20, 8, 5, 3
_FEWEST_NEIGHBOURS, _NEIGHBOURS = 8, 24
_ROUNDING = 0.01  # above the error of a distance in float32, as a share of the row's length
# What bounds the time: the columns read, the rows of a class that are compared, and the same for the test.
_COLUMNS, _BLOCK, _TESTED_BLOCK, _TESTED_ROWS = 128, 1024, 256, 2500


def grouped(predictions: Predictions) -> Predictions:
    """The same rows, with their `groups` known."""
    if predictions.groups is not None:
        return predictions
    found = replace(predictions, groups=find_groups(predictions.scores))
    vars(found)["scores"] = predictions.scores  # checking them again would read every logit
    return found


def find_groups(scores: Scores) -> Tensor:
    """For each row of `scores.values`, which may be features too, the first row of its group."""
    groups = torch.arange(len(scores.values))
    if scores.rows < _FEWEST_ROWS or scores.classes < _COPIED_COLUMNS:
        return groups
    scores = with_outliers_shrunk(scores)[0]
    rows = groups.clone() if scores.kept is None else scores.kept.cpu()
    classes = rarest_labels(scores.labels).cpu()
    parts = rows[classes.argsort(stable=True)].split(classes.unique(return_counts=True)[1].tolist())
    blocks = [block for part in sorted(parts, key=lambda part: int(part[0])) for block in part.split(_BLOCK)]
    tested = [block[:_TESTED_BLOCK] for block in blocks if len(block) > 1]
    with without_autocast(groups.device):
        if _Blocks(scores.values, tested[:: 1 + sum(map(len, tested)) // _TESTED_ROWS]).repeat():
            groups[torch.cat(blocks)] = _Blocks(scores.values, blocks).first_twins()
        else:
            groups[rows] = rows[_first_copies(scores.values[:, :_COPIED_COLUMNS].cpu()[rows], classes)]
    while not torch.equal(groups, groups[groups]):
        groups = groups[groups]
    return groups


def _first_copies(values: Tensor, classes: Tensor) -> Tensor:
    """Each row's first exact copy. Rounded scores tie too, but far more often in a row's lowest than in all."""
    values, own = values.double().clamp(min=MASKED), torch.arange(len(classes))
    keys = (values * torch.logspace(0, 1, values.shape[1], math.pi)).sum(1)
    different = len(np.unique(keys))
    if different > (1 - COPIED_SHARE) * len(own) or len(np.unique(values.amin(1))) < 0.9 * different:
        return own
    firsts, members = first_rows(keys)
    # Where classes share their scores, the model has a stock answer for images that it makes nothing of.
    stock = torch.isin(members, members[classes != classes[firsts][members]])
    return own.where(stock, firsts[members])


@dataclass(frozen=True)
class _Blocks:
    """Rows of one class each."""

    source: Tensor
    blocks: list[Tensor]

    @cached_property
    def sizes(self) -> list[int]:
        return list(map(len, self.blocks))

    @cached_property
    def owners(self) -> Tensor:
        return torch.repeat_interleave(torch.tensor(self.sizes))

    @cached_property
    def values(self) -> Tensor:
        width = min(self.source.shape[1], _width_for(sum(self.sizes)))
        values = self.source[:, :: self.source.shape[1] // width][torch.cat(self.blocks), :width].cpu().float()
        return values.where(values > MASKED, 0)

    def centres(self, values: Tensor, weights: Tensor) -> Tensor:
        sums, totals = (
            each.new_zeros(len(self.blocks), each.shape[1]).index_add_(0, self.owners, each)
            for each in (weights * values, weights)
        )
        return sums / totals

    @cached_property
    def offsets(self) -> tuple[Tensor, ...]:
        """From each block's centre to its rows, whitened. A confident model's few far rows must set neither."""
        values, weights = self.values, torch.ones(len(self.values), 1)
        for _ in range(3):
            values = values - self.centres(values, weights)[self.owners]
            values = values @ _whitening(F.normalize(values), 0.01)
            lengths = values.norm(dim=1, keepdim=True)
            weights = 1 / (lengths + 0.1 * lengths.median() + 1e-12)
        return values.split(self.sizes)

    @cached_property
    def luck(self) -> float:
        """How opposite a row's most opposite classmate usually is."""
        return -float(torch.cat([_cosines(each).amin(1) for each in self.offsets if len(each) > 3]).median())

    def twins(self, likeness: float) -> Iterator[Tensor]:
        least = self.luck + likeness * (1 - self.luck)
        return ((_cosines(each) > least).fill_diagonal_(True) for each in self.offsets)

    def repeat(self) -> bool:
        columns = min(self.source.shape[1], _FEWEST_COLUMNS)
        if len(self.blocks) < 2 or max(self.sizes) < 4 or columns < _CLUMPED_COLUMNS:
            return False
        # Rounded probabilities tie without being copies.
        if (self.values[::7].sort().values.diff().count_nonzero(1) + 1 < columns).double().mean() > 0.1:
            return False
        return (columns == _FEWEST_COLUMNS and self.leak()) or self.reach < math.inf

    @cached_property
    def reach(self) -> float:
        """How far apart twins may lie, if the quarter of the rows that lie furthest out come in clumps; or inf."""
        sample = self.offsets[:: 1 + len(self.owners) // (_TESTED_ROWS + _BLOCK)]
        distinct = (each.unique(dim=0) for each in sample)  # exact copies are judged apart
        large = [each for each in distinct if len(each) > 2 * _FEWEST_NEIGHBOURS]
        if sum(map(len, large)) < 2 * _FEWEST_ROWS:
            return math.inf
        far = torch.cat(large).norm(dim=1).quantile(0.75)
        gaps, sizes = torch.cat([_widest_gaps(each[each.norm(dim=1) >= far], each) for each in large], 1)
        return REACH * float(sizes[gaps > CLUMPED].quantile(0.75)) if gaps.nanmedian() > CLUMPED else math.inf

    def leak(self) -> bool:
        """Whether rows are far more often nearest to their own class's mean if that includes their twins."""
        pairs = list(self.twins(TWINS))
        values = self.values[:, : _width_for(int(sum((1 / each.sum(1)).sum() for each in pairs) + 0.5))]
        centres = self.centres(values, torch.ones(len(values), 1))
        whitening = _whitening(values - centres[self.owners], 0.05)
        points = values @ whitening
        rivals = torch.cdist(points, centres @ whitening).scatter_(1, self.owners[:, None], torch.inf).amin(1)
        parts = []
        for own, twins in zip(points.split(self.sizes), pairs, strict=True):
            others = torch.stack([1 - torch.eye(len(own)), 1 - twins.float()])
            parts.append((own - others @ own / others.sum(2, keepdim=True)).norm(dim=2))
        distances = torch.cat(parts, 1)
        with_twins, without = (distances > rivals)[:, ~distances[1].isnan()].sum(1).tolist()
        return without - with_twins - SPARE_ERRORS > max(HIDDEN_ERRORS * without, HIDDEN_SHARE * len(points))

    def first_twins(self) -> Tensor:
        """Each row's first twin in reach. Unless nearly all are exact copies, any likeness beyond luck makes one."""
        copied, alike = (sum(int((each.sum(1) > 1).sum()) for each in self.twins(least)) for least in (0.999, 0.7))
        likeness = 0.999 if copied > 0.8 * alike and self.reach == math.inf else 0
        variances = [each.square().sum(1) * len(each) / max(len(each) - 1, 1) for each in self.offsets]
        tight = ONE_BURST * (1 - likeness) * torch.cat(variances).median()
        firsts = []
        for rows, own, twins, variance in zip(self.blocks, self.offsets, self.twins(likeness), variances, strict=True):
            near = torch.cdist(own, own) <= self.reach + _ROUNDING * own.norm(dim=1, keepdim=True)
            firsts.append(rows[((twins | (variance.mean() <= tight)) & near).byte().argmax(1)])
        return torch.cat(firsts)


def _widest_gaps(rows: Tensor, classmates: Tensor) -> Tensor:
    """Each row's widest step from one neighbour to the next, over its median step; and how far out it starts.

    Among unrelated points, `j * log(distance[j + 1] / distance[j])` has one exponential law for every `j`.
    """
    distances = torch.cdist(rows, classmates, compute_mode="donot_use_mm_for_euclid_dist")
    nearest = distances.topk(min(len(classmates) // 2, _NEIGHBOURS + 1), largest=False).values[:, 1:]
    steps = nearest.log().diff() * torch.arange(1, nearest.shape[1])
    widest, inside = steps.max(1, keepdim=True)
    return torch.stack([widest[:, 0] / steps.median(1).values, nearest.gather(1, inside)[:, 0]])


def _width_for(distinct_rows: int) -> int:
    """In more columns, whitening would set every class apart, and leave no error for twins to hide."""
    return min(_COLUMNS, max(distinct_rows // 4, _FEWEST_COLUMNS))


def _cosines(offsets: Tensor) -> Tensor:
    """Corrected for the centre, which lies between the rows and so sets them against each other."""
    units, share = F.normalize(offsets), 1 / len(offsets)
    return (units @ units.T).mul_(1 - share).add_(share)


def _whitening(offsets: Tensor, floor: float) -> Tensor:
    variances, axes = spectrum(offsets.T @ offsets)
    return axes * (variances + floor * variances.mean() + 1e-12).rsqrt()
