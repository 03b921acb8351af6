import torch
import torchvision.transforms.functional as TF
from torch.testing import assert_close

from cda_plugin.data.augment import Draw, SmallImages


def test_small_image_batches_are_torchvisions_crops_and_flips():
    pixels, mean, std = (torch.randint(256, (3, 6, 5, 3), dtype=torch.uint8), torch.rand(3), torch.rand(3) + 0.5)
    batch = SmallImages(pixels, mean, std, padding=1, flip=True)[Draw(torch.full([18], 1), torch.arange(18))]
    padded = TF.pad(pixels[1].permute(2, 0, 1), 1) / 255
    crops = [
        TF.crop(view, top, left, 6, 5) for view in (padded, TF.hflip(padded)) for left in range(3) for top in range(3)
    ]
    assert_close(batch, TF.normalize(torch.stack(crops), mean, std))
