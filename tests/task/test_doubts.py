import warnings

import numpy as np
import pytest
import torch
from support.commands import suggested_map
from support.data import calibrated_logits
from support.memory import allocations

from cda_plugin import CalibrationWarning, InputError
from cda_plugin.task import Predictions, Task
from cda_plugin.task.doubts import check_matching

pytestmark = pytest.mark.filterwarnings("error::cda_plugin.CalibrationWarning")


def check(logits, labels, **options):
    check_matching([Predictions(logits, labels, Task.of(logits.shape[1], None, labels.ndim == 2))], **options)


def stops(logits, labels):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            check(logits, labels)
        except InputError:
            return True
    return False


@pytest.mark.parametrize(("classes", "rows", "separation"), [(2, 40, 3), (3, 60, 3), (12, 72, 4), (100, 3000, 2)])
def test_a_shuffle_is_found_and_undone(classes, rows, separation):
    logits, labels = calibrated_logits(rows, classes, separation)
    shuffle = torch.randperm(classes)
    shuffle[shuffle.clone()] = shuffle.roll(1)
    with pytest.raises(InputError, match="better beyond luck") as stop:
        check(logits, shuffle[labels])
    assert suggested_map(str(stop.value)) == {str(int(new)): old for old, new in enumerate(shuffle)}


def test_one_swap_among_many_is_found_and_nothing_else_moves():
    logits, labels = calibrated_logits(2000, 100, 4)
    swap = torch.arange(100)
    swap[[7, 60]] = swap[[60, 7]]
    with pytest.raises(InputError) as stop:
        check(logits, swap[labels])
    assert list(suggested_map(str(stop.value)).values()) == swap.tolist()


def test_an_image_with_many_tags_is_held_once():
    logits = 4 * torch.randn(200, 300) - 6
    labels = (logits > 0).to(torch.int8)
    assert max(allocations(lambda: check(logits, labels))) <= 2 * logits.nbytes


def test_sigmoids_are_checked_too():
    logits = 4 * torch.randn(300, 5) - torch.arange(5.0)
    hot = torch.bernoulli(logits.sigmoid())
    check(logits, hot)
    assert stops(logits, hot[:, [0, 3, 2, 1, 4]])
    assert stops(logits[:, :1] - 9, 1 - hot[:, 0])
    assert not stops(logits[:, :1] - 9, hot[:, 0])


def test_a_model_at_chance_is_warned_of_and_not_stopped():
    with pytest.warns(CalibrationWarning, match="near chance"):
        check(torch.randn(500, 10), torch.randint(10, [500]))
    shapes = [(6, 3), (40, 2), (60, 12), (100, 100), (500, 100), (2000, 10)] * 50
    assert sum(stops(torch.randn(shape), torch.randint(shape[1], shape[:1])) for shape in shapes) <= 2


def test_a_rare_class_that_loses_to_its_common_twin_is_not_a_mismatch():
    for seed in range(30):
        logits, labels = calibrated_logits(600, 6, 3, prior=torch.tensor([1.0, 30, 5, 5, 5, 5]), seed=seed)
        logits[:, :2] = logits[:, :2].amax(1, keepdim=True) + torch.randn(600, 2) + torch.tensor([2.0, 0])
        check(logits, labels)


@pytest.mark.parametrize(
    "file", ["cifar100-lt-100-cnn", "cifar100-lt-100-probe", "outside/pathmnist_resnet50", "corel5k-asl"]
)
def test_real_models_pass_on_any_rows_and_fail_when_shuffled(shared_data, file):
    arrays = np.load(shared_data / f"logits/{file}.npz")
    logits, labels = (torch.tensor(arrays[name if name in arrays else f"val_{name}"]) for name in ("logits", "labels"))
    for size in (30, 100, 300, 1000, 10_000) * 4:
        rows = torch.randperm(len(labels))[:size]
        assert not stops(logits[rows], labels[rows])
    assert stops(logits[rows[:1000]][:, torch.randperm(logits.shape[1])], labels[rows[:1000]])


def test_a_model_that_only_favours_a_common_class_is_not_called_near_chance():
    logits, labels = calibrated_logits(600, 2)
    check(logits + torch.tensor([20.0, 0]), labels)


def test_one_huge_row_neither_hides_an_inversion_nor_makes_a_good_model_look_like_chance():
    logits, labels = calibrated_logits(300, 2)
    logits[0] *= 1e4
    check(logits.diff(), labels[:, None])
    assert stops(-logits.diff(), labels[:, None])


def test_one_weak_output_is_not_inverted_on_the_word_of_one_positive():
    labels = (torch.arange(300) < 1).long()[:, None]
    assert not any(stops(torch.randn(300, 1) + 0.5 * labels - 3, labels) for _ in range(60))
    assert stops(3 - torch.randn(300, 1) - 6 * labels, labels)
