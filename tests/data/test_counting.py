import numpy as np
import pytest
import torch
from support.data import write_swatches
from support.models import palette
from torchvision.datasets import ImageFolder

import cda_plugin as cda


def test_count_classes_takes_every_form():
    import datasets

    dataset = datasets.Dataset.from_dict({"label": [2, 0, 2]}).cast_column(
        "label", datasets.ClassLabel(names=list("abcd"))
    )
    pairs = torch.utils.data.TensorDataset(torch.zeros(3), torch.tensor([2, 0, 2]))
    hot = [[1, 0, 1, 0], [0, 0, 1, 0]]
    for source in (
        [2, 0, -100, 2],
        np.array([2, 0, 2], np.uint8),
        pairs,
        torch.utils.data.DataLoader(pairs),
        hot,
        [[0, 2], [2], []],
    ):
        assert cda.count_classes(source, 4).tolist() == [1, 0, 2, 0]
    for source in (dataset, dataset.to_iterable_dataset(), dataset["label"], torch.tensor(hot).bool()):
        assert cda.count_classes(source).tolist()[:3] == [1, 0, 2]
    assert cda.count_classes([["dog", "cat"], ["dog"], []]).tolist() == [1, 2]
    with pytest.raises(ValueError, match="labels holds 5"):
        cda.count_classes([5], 4)


def test_a_loader_counts_what_its_sampler_draws():
    from torch.utils import data

    labels = torch.tensor([0] * 90 + [1] * 9 + [2])
    rows, state = data.TensorDataset(torch.zeros(100), labels), torch.get_rng_state()
    for options, expected in [
        ({"shuffle": True}, [90, 9, 1]),
        ({"sampler": data.WeightedRandomSampler(1 / labels.bincount()[labels], 300)}, [100, 100, 100]),
        ({"sampler": data.SubsetRandomSampler(range(85, 95))}, [5, 5, 0]),
        ({"batch_sampler": [[0, 99], [99, 99]]}, [1, 0, 3]),
        ({"sampler": data.DistributedSampler(rows, 2, 0)}, [90, 9, 1]),
    ]:
        assert cda.count_classes(data.DataLoader(rows, **options)).tolist() == expected
    assert torch.equal(state, torch.get_rng_state())


def test_targets_that_a_data_set_no_longer_reads_are_not_counted(tmp_path):
    folder = ImageFolder(write_swatches(tmp_path, palette(3), "abc", train=4) / "train")
    folder.samples = folder.samples[:9]
    assert cda.count_classes(folder).tolist() == [4, 4, 1]
    folder.samples = [(path, 2 - label) for path, label in folder.samples + folder.samples[:3]]
    assert cda.count_classes(folder).tolist() == [1, 4, 7]
    pairs = torch.utils.data.TensorDataset(torch.zeros(3), torch.tensor([0, 0, 1]))
    pairs.targets = [0, 0, 1, 1, 1]
    assert cda.count_classes(pairs).tolist() == [2, 1]
