import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from cda_plugin.task.assignment import best_columns

SIZE = 1200
KINDS = {
    "noise": lambda noise: noise,
    "ties": np.round,
    "classes without rows": lambda noise: noise * (np.arange(SIZE) % 3 > 0)[:, None],
    "nothing": np.zeros_like,
    "classes that are alike": lambda noise: noise[np.arange(SIZE) // 40],
}


def noise(size=SIZE):
    return np.random.default_rng(0).standard_normal((size, size), np.float32)


@pytest.mark.parametrize("kind", KINDS)
def test_many_rows_come_within_a_fiftieth_of_the_best_sum(kind):
    values = KINDS[kind](noise())
    columns = best_columns(values)
    assert sorted(columns) == list(range(SIZE))
    assert values[np.arange(SIZE), columns].sum() >= 0.98 * values[linear_sum_assignment(values, True)].sum()


def test_a_shuffle_is_found_without_the_cubic_search(monkeypatch):
    shuffle, searched = np.random.default_rng(1).permutation(SIZE), []
    monkeypatch.setattr(
        "cda_plugin.task.assignment.linear_sum_assignment",
        lambda values, maximize: searched.append(len(values)) or linear_sum_assignment(values, maximize),
    )
    assert (best_columns(noise() + 6 * np.eye(SIZE, dtype=np.float32)[shuffle]) == shuffle).mean() > 0.995
    assert searched[0] < SIZE / 20


def test_few_rows_get_the_best_sum():
    assert (best_columns(noise(300)) == linear_sum_assignment(noise(300), True)[1]).all()
