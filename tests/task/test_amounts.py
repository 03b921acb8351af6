import copy
import io

import pandas as pd
import pytest
import torch

import cda_plugin as cda
from cda_plugin.task import Task
from cda_plugin.task.amounts import checked_counts

PETS = Task(("dog", "eel", "cat"))
NAMES = ["cat"] * 5 + ["dog"] * 3 + ["eel"]


def reloaded(counts):
    torch.save(counts, buffer := io.BytesIO())
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)


@pytest.mark.parametrize(
    "counts",
    [
        [3, 1, 5],
        {"cat": 5, "Dog": 3, "eel": 1},
        {2: 5, 0: 3, 1: 1},
        pd.Series(NAMES).value_counts(),
        pd.Series([2] * 5 + [0] * 3 + [1]).value_counts(),
        cda.count_classes(NAMES),
        cda.count_classes(NAMES).float(),
        cda.count_classes(NAMES).to("cpu", torch.float64).clone(),
        9 * (cda.count_classes(NAMES) / cda.count_classes(NAMES).sum()),
        copy.deepcopy(cda.count_classes(NAMES)),
        reloaded(cda.count_classes(NAMES)),
        cda.count_classes(NAMES)[[1, 2, 0]],
    ],
    ids=lambda counts: type(counts).__name__,
)
def test_counts_go_by_their_keys(counts):
    assert checked_counts(counts, PETS).tolist() == pytest.approx([3, 1, 5])


def test_a_series_reaches_the_fit_the_prior_the_losses_and_the_metrics():
    by_id, logits = pd.Series([2] * 500 + [0] * 30 + [1]).value_counts(), 3 * torch.randn(60, 3)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    calibration = cda.fit_calibration(logits, labels, by_id, target_prior=by_id)
    assert calibration.class_counts.tolist() == [30, 1, 500]
    assert calibration.prior.tolist() == pytest.approx([30 / 531, 1 / 531, 500 / 531])
    assert cda.BalancedSoftmaxLoss(by_id).log_prior.exp().tolist() == pytest.approx(calibration.prior.tolist())
    rows = {"logits": logits, "labels": labels}
    assert cda.metrics.summary(**rows, class_counts=by_id) == cda.metrics.summary(**rows, class_counts=[30, 1, 500])


def test_keys_that_could_be_names_or_ids_are_refused():
    with pytest.raises(cda.InputError, match="Write the keys as text"):
        checked_counts({0: 5, 1: 3, 2: 1}, Task(("2", "0", "1")))
    with pytest.raises(cda.InputError, match="no class names are known here"):
        cda.BalancedSoftmaxLoss(pd.Series(NAMES).value_counts())


def test_a_single_output_counts_its_positive_class():
    task = Task.of(1, ["cancer"]).matched(["cancer", "healthy"])
    for counts in ({"healthy": 90, "cancer": 10}, {"cancer": 10}, [90, 10], [10]):
        assert checked_counts(counts, task).tolist() == [10]
