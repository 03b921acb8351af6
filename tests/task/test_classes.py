import dataclasses

import pytest

from cda_plugin import InputError
from cda_plugin.task import Task

PETS = Task(("dog", "eel, moray", "Big Cat"))


def matched(task, names, label_map=None):
    return task.matched(names, label_map).ids(names, "the data")


@pytest.mark.parametrize(
    ("task", "names", "label_map", "ids"),
    [
        (PETS, ["big_cat", "DOG", "moray"], None, [2, 0, 1]),
        (PETS, ["eel", "dog"], None, [1, 0]),
        (PETS, ["2", "0", "1"], None, [2, 0, 1]),
        (PETS, ["dog", "eel", "lion"], {"lion": "big cat"}, [0, 1, 2]),
        (PETS, ["dog", "eel", "big cat"], {"dog": 1, "eel": "dog"}, [1, 0, 2]),
        (PETS, ["dog", "puppy", "eel", "big cat"], {"Puppy": "dog"}, [0, 0, 1, 2]),
        (PETS, ["a", "b"], {"data": "model", "a": "2", "b": "dog", "c": "eel"}, [2, 0]),
        (Task.of(3), ["b", "c", "a"], None, [0, 1, 2]),
        (Task.of(3), ["b", "c", "a"], {"a": 0}, [1, 2, 0]),
        (Task.of(3), ["LABEL_2", "LABEL_0", "LABEL_1"], None, [2, 0, 1]),
        (Task(("1", "10", "2")), ["1", "2", "10"], None, [0, 2, 1]),
        (Task(("crane", "crane", "bee")), ["crane", "crane", "bee"], None, [0, 1, 2]),
        (Task.of(1, ["cancer"]), ["cancer", "healthy"], None, [1, 0]),
        (Task.of(1, ["cancer"]), ["benign", "Cancer"], None, [0, 1]),
        (Task.of(1, ["cancer"]), ["ill", "well"], {"ill": "cancer"}, [1, 0]),
        (Task.of(1), ["no", "yes"], None, [0, 1]),
    ],
)
def test_classes_are_found(task, names, label_map, ids):
    assert matched(task, names, label_map) == ids


@pytest.mark.parametrize(
    ("task", "names", "label_map", "message"),
    [
        (PETS, ["dog", "eel", "fox"], None, "'fox' in the data match no"),
        (PETS, ["0", "1"], None, "has 2 classes"),
        (PETS, ["eel", "moray", "dog"], None, "match the same class"),
        (PETS, ["dog", "eel", "fox"], {"fxo": 2}, "the keys 'fxo'"),
        (PETS, ["dog", "eel", "fox"], {"fox": "cow"}, "'cow' in the label map"),
        (PETS, ["dog", "eel", "fox"], {"fox": 3}, "'3' in the label map"),
        (Task.of(3), ["a", "b"], None, "has 2 classes"),
        (Task(("crane", "crane", "bee")), ["bee", "crane"], None, "'crane' in the data match no single"),
    ],
)
def test_what_cannot_be_matched_is_named(task, names, label_map, message):
    with pytest.raises(InputError, match=message):
        matched(task, names, label_map)


def test_a_model_without_names_takes_the_datas_in_its_own_order():
    assert Task.of(3).matched(["a", "b", "c"], {"a": 2, "b": 0}).names == ("b", "c", "a")
    assert Task.of(1).matched(["ill", "well"], {"ill": 1}).names == ("ill",)


def test_a_task_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        PETS.names = ()


def test_two_spellings_of_one_name_are_one_class():
    assert Task.of(2, ["cat", "dog"]).matched(["DOG", "cat", "dog"]).data_classes == {"DOG": 1, "cat": 0, "dog": 1}
