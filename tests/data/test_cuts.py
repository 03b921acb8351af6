import torch

from cda_plugin.data.cuts import divide, long_tail_sizes, take_per_class


def test_the_standard_long_tail_sizes():
    assert [int(long_tail_sizes(500, 100, ratio).sum()) for ratio in (10, 50, 100)] == [19573, 12608, 10847]
    assert [int(long_tail_sizes(5000, 10, ratio).sum()) for ratio in (10, 50, 100)] == [20431, 13996, 12406]
    labels = torch.arange(80) % 4
    assert labels[take_per_class(labels, long_tail_sizes(20, 4, 10, "step"), 0)].bincount().tolist() == [20, 20, 2, 2]
    part, rest = divide(labels, 0.25, 0)
    assert labels[part].bincount().tolist() == [5] * 4
    assert sorted([*part, *rest]) == list(range(80))
