"""Probabilities where logits belong. A second softmax or sigmoid would flatten them, and nothing else would fail."""

import torch
from torch import Tensor

from .errors import InputError

ROW_SUM_TOLERANCE, _UNROUNDED = 0.03, 0.004
"""How far from 1 the sum of probabilities may be: as a table rounds them, and in half precision."""
BEYOND_LUCK_ROWS = 8
"""Fewer rows of logits could each sum to 1 by chance."""
_END, _FEWEST_AT_THE_ENDS = 0.05, 20
AS_PROBS = "Pass them as probs=."
_ADVICE = "Pass the logits: a softmax's logarithms, or a sigmoid's log odds. For a file, pass --scores probs."


def sums_to_one(values: Tensor, tolerance: float = ROW_SUM_TOLERANCE) -> bool:
    parts = values.tensor_split([64])
    return all(((part.sum(1, dtype=torch.float32) - 1).abs() <= tolerance).all() for part in parts)


def are_probabilities(values: Tensor, sigmoids: bool | None, fewest_rows: int = 1, calibrated: bool = False) -> bool:
    """Rows of bare 0 and 1 are as likely to be logits. A useless model's `calibrated` ones can all sum to nearly 1."""
    if values.ndim != 2 or len(values) < fewest_rows or not all(0 <= each <= 1 for each in values[0, :8].tolist()):
        return False
    low, high = map(float, values.aminmax())
    if not 0 <= low <= high <= 1 or not ((values > 0) & (values < 1)).any():
        return False
    softmax = not sigmoids and values.shape[1] > 1
    if softmax and sums_to_one(values, _UNROUNDED if calibrated else ROW_SUM_TOLERANCE):
        return True
    # A weak model's logits may all lie between 0 and 1, but they do not both vary and pile up at the ends.
    at_the_ends = int(((values < _END) | (values > 1 - _END)).count_nonzero())
    varies = high - low > 0.5 or low < high / 100
    piled = at_the_ends >= max(_FEWEST_AT_THE_ENDS, values.numel() / 4)
    return varies and piled and (not softmax or sums_to_one(values))


def check_not_probabilities(
    values: Tensor, argument: str, sigmoids: bool | None = False, fewest_rows: int = 1, advice: str = _ADVICE
) -> None:
    if are_probabilities(values, sigmoids, fewest_rows):
        raise _refusal(values, argument, sigmoids, advice)


def check_calibrated_logits(values: Tensor, sigmoids: bool, fewest_rows: int = 1) -> None:
    if are_probabilities(values, sigmoids, fewest_rows, calibrated=True):
        raise _refusal(values, "logits", sigmoids, AS_PROBS)


def _refusal(values: Tensor, argument: str, sigmoids: bool | None, advice: str) -> InputError:
    sums = "" if sigmoids or values.shape[1] == 1 else " and sums to 1"
    return InputError(f"Every row of {argument} lies in [0, 1]{sums}, so these are probabilities. {advice}")
