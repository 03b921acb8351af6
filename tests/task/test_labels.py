import numpy as np
import pytest
import torch

from cda_plugin import InputError
from cda_plugin.task import Labels, Task, match

PETS = Task(("dog", "eel", "cat"))
SORTED = ["cat", "dog", "eel"]


def encoded(raw, names=None, task=PETS):
    labels = Labels.of(raw, names, task.classes)
    return labels.in_task(match(task, [labels])).tolist()


@pytest.mark.parametrize(
    ("raw", "names"),
    [
        ([2, 0, -100], None),
        ([2, 0, -1], None),
        ([2.0, 0.0, np.nan], None),
        (["cat", "dog", None], None),
        (np.array(["cat", "dog", ""]), None),
        ([0, 1, -1], SORTED),
        ([[2], [0], [-1]], None),
        (torch.tensor([[0], [1], [-100]]), SORTED),
        ([["cat"], ["dog"], None], None),
        ([[0, 0, 1], [1, 0, 0], None], None),
        (np.array([[1.0, 0, 0], [0, 1, 0], [-100] * 3]), SORTED),
    ],
)
def test_one_label_a_row_is_single_label_in_every_form(raw, names):
    assert encoded(raw, names) == [2, 0, -100]


@pytest.mark.parametrize(
    ("raw", "names"),
    [
        ([[0, 2], [], None], None),
        ([[1, 0], [], None], SORTED),
        ([["cat", "dog"], [], None], None),
        ([[1, 0, 1], [0, 0, 0], [np.nan] * 3], None),
        (torch.tensor([[1, 1, 0], [0, 0, 0], [-100] * 3]), SORTED),
    ],
)
def test_several_labels_a_row_are_multi_label_in_every_form(raw, names):
    assert encoded(raw, names) == [[1, 0, 1], [0, 0, 0], [-100] * 3]


def test_the_models_problem_type_decides():
    assert encoded([[2], [0]], task=Task(PETS.names, True)) == [[0, 0, 1], [1, 0, 0]]
    with pytest.raises(InputError, match="several labels or none"):
        encoded([[0, 2], [1]], task=Task(PETS.names, False))


def test_labels_that_the_data_does_not_have_are_unknown_not_absent():
    assert encoded([[0, 1], []], ["cat", "dog"]) == [[1, -100, 1], [0, -100, 0]]


def test_plus_and_minus_one_is_not_read_as_all_present():
    with pytest.raises(InputError, match="-1 means unlabelled"):
        encoded([[1, -1, 1], [-1, -1, 1]])
