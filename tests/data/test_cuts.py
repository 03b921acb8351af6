import pytest
import torch

from cda_plugin.data.cuts import divide, long_tail_sizes, take_per_class


def test_the_standard_long_tail_sizes():
    assert [int(long_tail_sizes(500, 100, ratio).sum()) for ratio in (10, 50, 100)] == [19573, 12608, 10847]
    assert [int(long_tail_sizes(5000, 10, ratio).sum()) for ratio in (10, 50, 100)] == [20431, 13996, 12406]
    labels = torch.arange(80) % 4
    assert labels[take_per_class(labels, long_tail_sizes(20, 4, 10, "step"), 0)].bincount().tolist() == [20, 20, 2, 2]
    part, rest = divide(labels, 0.25, 0, torch.arange(80))
    assert labels[part].bincount().tolist() == [5] * 4
    assert sorted([*part, *rest]) == list(range(80))


def test_stray_copies_follow_their_first_rows_and_move_no_other():
    labels, alone = torch.arange(80) % 4, torch.arange(80)
    plain, part = (set(divide(labels, 0.5, 0, groups)[0].tolist()) for groups in (alone, alone % 76))
    assert part == {row for row in range(80) if row % 76 in plain} != plain


@pytest.mark.parametrize("seed", range(4))
def test_many_repeats_are_shared_out_by_group(seed):
    labels, groups = torch.arange(80) % 4, torch.arange(80) % 8
    part, rest = divide(labels, 0.5, seed, groups)
    assert labels[part].bincount().tolist() == [10] * 4
    assert not torch.isin(groups[part], groups[rest]).any()


def test_one_image_in_every_class_does_not_tie_them_together():
    part, rest = divide(torch.arange(4), 0.5, 0, torch.zeros(4, dtype=torch.long))
    assert len(part) == len(rest) == 2
