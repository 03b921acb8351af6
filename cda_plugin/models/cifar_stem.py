"""The CIFAR stem for timm's ResNets, and its exact equal among the models that timm can load.

CIFAR ResNets start with a 3x3 convolution at stride 1 and no pooling, which no timm config describes. The
stock stem gives the same result on an image enlarged 4 times by repeating pixels, if its 7x7 kernel holds
the nine weights at taps that fall on neighbouring pixels, and its pooling keeps one position in two.
"""

import timm
import torch
from timm.models import ResNet
from torch import nn

from .._core.errors import InputError
from .adapter import Adapter
from .timm_adapter import TimmAdapter

_ZOOM = 4
_TAPS = torch.tensor([0, 3, 5])  # centred on enlarged pixel 4i + 2, these read pixels i - 1, i and i + 1


def use_cifar_stem(adapter: Adapter) -> None:
    model = adapter.model
    if not isinstance(model, ResNet) or not isinstance(model.conv1, nn.Conv2d):
        raise InputError("cifar_stem needs a timm ResNet with the plain stem, such as resnet18. Turn it off.")
    model.conv1 = nn.Conv2d(model.conv1.in_channels, model.conv1.out_channels, 3, padding=1, bias=False)
    nn.init.kaiming_normal_(model.conv1.weight, mode="fan_out", nonlinearity="relu")
    model.maxpool = nn.Identity()


@torch.no_grad()
def with_stock_stem(adapter: Adapter, model_args: dict[str, object]) -> Adapter:
    """The same function of the image, as a model that `timm.create_model` rebuilds."""
    trained, config = adapter.model, adapter.model.pretrained_cfg
    stock = timm.create_model(
        config["architecture"], num_classes=trained.num_classes, replace_stem_pool=True, **model_args
    )
    stock.load_state_dict({k: v for k, v in trained.state_dict().items() if k != "conv1.weight"}, strict=False)
    stock.conv1.weight.zero_()[:, :, _TAPS[:, None], _TAPS] = trained.conv1.weight.cpu()
    keep, norm, _ = stock.maxpool
    keep.weight.zero_()[:, :, 2, 2] = torch.eye(len(keep.weight))
    norm.running_var.fill_(1 - norm.eps)
    channels, height, width = config["input_size"]
    stock.pretrained_cfg.update(config, input_size=(channels, _ZOOM * height, _ZOOM * width), interpolation="nearest")
    return TimmAdapter(stock.to(trained.conv1.weight.device))
