import datasets
import numpy as np
import torch
import torchvision.transforms.functional as TF
from PIL import Image
from torch.testing import assert_close

from cda_plugin.data.augment import Draw, SmallImages
from cda_plugin.data.batches import Batching
from cda_plugin.data.split import Split
from cda_plugin.task import Task
from cda_plugin.training.batches import Augmentation, augmented_images
from cda_plugin.training.student import Student


def test_small_image_batches_are_torchvisions_crops_and_flips():
    pixels, mean, std = (torch.randint(256, (3, 6, 5, 3), dtype=torch.uint8), torch.rand(3), torch.rand(3) + 0.5)
    batch = SmallImages(pixels, mean, std, padding=1, flip=True)[Draw(torch.full([18], 1), torch.arange(18))]
    padded = TF.pad(pixels[1].permute(2, 0, 1), 1) / 255
    crops = [
        TF.crop(view, top, left, 6, 5) for view in (padded, TF.hflip(padded)) for left in range(3) for top in range(3)
    ]
    assert_close(batch, TF.normalize(torch.stack(crops), mean, std))


def test_a_policy_keeps_the_padded_crop_of_small_images():
    image = Image.fromarray(np.random.default_rng(0).integers(1, 256, (8, 8, 3), dtype=np.uint8))
    split = Split.of(datasets.Dataset.from_dict({"image": [image], "label": [0]}), "train", None, None)
    student = Student("test_resnet", mode="scratch", image_size=8).built(Task.of(2))
    never_applied = Augmentation(crop_padding=1, auto_augment="rand-p0")

    def views(augmentation):
        inputs = augmented_images(student, split, augmentation, Batching()).inputs
        batch = inputs[Draw(torch.zeros(400, dtype=torch.long), torch.arange(400))]
        pixels = student.library.pixels()
        return ((batch.permute(0, 2, 3, 1) * pixels.std + pixels.mean) * 255).round().unique(dim=0)

    assert len(views(never_applied)) == 18
    assert_close(views(never_applied), views(Augmentation(crop_padding=1)))
