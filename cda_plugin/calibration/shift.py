"""Estimate the class shares in deployment from unlabelled logits."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .._core.checks import unlabelled_scores
from .._core.errors import InputError, warn
from .._core.probabilities import check_not_probabilities
from .._core.scores import Scores
from .._core.tensors import ArrayLike
from ..task.amounts import log_counts
from ..task.arrays import in_order
from .evidence import choose_widths
from .likelihood import Expansion
from .map import Calibration
from .methods import METHODS
from .solver import Solver, Widths
from .trends import BIAS, Trend, basis_of

# Nats per row left to gain when the widths are judged again.
_TOLERANCES = (1e-3, 1e-4, 1e-5, 1e-7)


@dataclass(frozen=True)
class _Mixture:
    """The NLL of unlabelled rows, as a function of a bias that re-aims the calibration."""

    scores: Scores
    calibration: Calibration
    log_prior: Tensor
    weight: float

    def expand(self, terms: np.ndarray) -> Expansion:
        shares = (self.log_prior + torch.from_numpy(terms[:, BIAS])).softmax(0)
        ratio = (shares / self.log_prior.exp()).to(self.scores.device, self.scores.dtype)
        expected = shares.to(ratio)
        sums = torch.zeros(2, len(ratio), dtype=torch.float64, device=ratio.device)
        loss = sums.new_zeros(())
        for _, chunk in self.scores.chunks():
            joint = self.calibration(chunk).softmax(1).mul_(ratio)
            density = joint.sum(1, keepdim=True)
            surplus = joint.div_(density).sub_(expected)
            loss -= density.double().log().sum()
            sums += torch.stack([surplus.sum(0), surplus.square().sum(0)])
        surplus_sum, information = self.weight * sums.cpu().numpy()
        gradient, curvature = np.zeros_like(terms), np.zeros((len(terms), 2, 2))
        gradient[:, BIAS], curvature[:, BIAS, BIAS] = -surplus_sum, information
        return Expansion(self.weight * float(loss), gradient, curvature)


def estimate_prior(calibration: Calibration, unlabelled_logits: ArrayLike) -> Tensor:
    """The class shares behind the model's raw logits on unlabelled data, for `calibration.with_prior`.

    This maximises the likelihood that EM does, under a Gaussian prior on the log shares with one part along
    the log training counts and one part per class. Their widths come from the data, so without evidence of
    a shift the answer is the calibration's own prior.
    """
    if calibration.multi_label or calibration.prior is None:
        raise InputError("estimate_prior needs a fitted single-label calibration. Pass one from fit_calibration.")
    if calibration.method in METHODS and not METHODS[calibration.method].has_bias:
        warn(f"Method {calibration.method!r} leaves class bias in place, which reads as a shift. Use 'auto'.")
    argument = "unlabelled_logits"
    scores = unlabelled_scores(in_order(unlabelled_logits, calibration.class_names, argument), argument)
    check_not_probabilities(scores.values, argument)
    log_prior = calibration.prior.cpu().double().log().log_softmax(0)
    # The calibration's own error is shared by all rows, so they are worth no more than the rows it saw.
    seen = float("inf") if calibration.label_counts is None else float(calibration.label_counts.sum())
    mixture = _Mixture(scores, calibration, log_prior, 1 / (1 + scores.rows / seen))

    counts = calibration.class_counts
    size = log_prior if counts is None else log_counts(counts.cpu().double())
    # The last trend lets the answer forget an uneven prior that the calibration was aimed at.
    used = ~calibration._rowless
    trends = [Trend(BIAS, ((values - values[used].mean()) * used).numpy(), 1, 0) for values in (size, log_prior)]
    units = Widths(np.ones(len(trends)), np.ones(2))
    solver = Solver(mixture, np.zeros((calibration.num_classes, 2)), basis_of(trends))
    solver.minimise(Widths(units.shared, units.own / 3), _TOLERANCES[0])
    for tolerance in _TOLERANCES[1:]:
        solver.minimise(choose_widths(solver, units, np.zeros(len(trends), dtype=int)), tolerance)
    return (log_prior + torch.from_numpy(solver.terms()[:, BIAS])).softmax(0)
