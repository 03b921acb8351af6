import pytest

from cda_plugin.data.roles import Roles
from cda_plugin.data.sources import DataSource
from cda_plugin.training.rows import Cuts, training_rows


@pytest.mark.parametrize("cuts", [Cuts(), Cuts(long_tail_ratio=2, calibration_from_train=0.3)])
def test_no_row_has_two_roles(image_folder, cuts):
    train, held_out = training_rows(DataSource(str(image_folder)), Roles(), cuts)
    images = [image for split in (train, held_out.calibration, held_out.scored) for image in split.dataset["image"]]
    assert len(images) == len(set(images))
    assert held_out.class_counts.sum() == len(train)
