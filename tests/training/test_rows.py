import shutil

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


def test_copies_of_an_image_share_its_role(image_folder, tmp_path):
    oversampled = shutil.copytree(image_folder / "train", tmp_path / "train")
    for file in list(oversampled.glob("*/*.png")):
        shutil.copy(file, file.with_stem(f"{file.stem} copy"))
    train, held_out = training_rows(DataSource(str(tmp_path)), Roles(), Cuts())
    images = [set(split.row_ids.tolist()) for split in (train, held_out.calibration, held_out.scored)]
    assert sum(map(len, images)) == len(set.union(*images)) == 38
