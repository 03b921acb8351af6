import numpy as np
import torch
from PIL import Image
from torch.testing import assert_close

from cda_plugin.models.cifar_stem import use_cifar_stem, with_stock_stem
from cda_plugin.models.loading import load_model


def test_the_cifar_stem_becomes_an_equal_stock_model():
    args = {"layers": [1, 1, 1, 1], "channels": [8, 8, 8, 8]}
    adapter = load_model("resnet18", 5, pretrained=False, **args)
    adapter = adapter.resized(32, crop=False)
    use_cifar_stem(adapter)
    adapter.model(torch.randn(8, 3, 32, 32))  # moves the batch norm statistics
    image, stock_adapter = (
        Image.fromarray(np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)),
        with_stock_stem(adapter, args),
    )
    assert_close(*(a.model.eval()(a.preprocess([image])) for a in (adapter, stock_adapter)))
