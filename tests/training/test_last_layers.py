"""Heads that are an averaged pair, or a convolution."""

import pytest
import timm
import torch
import transformers
from support.commands import reported
from support.data import swatches, write_swatches
from support.models import palette, stock_probabilities, tiny_processor
from torch import nn
from torch.testing import assert_close

import cda_plugin as cda
from cda_plugin.models.probing import probe
from cda_plugin.training.last_layers import LastLayers

pytestmark = pytest.mark.filterwarnings("ignore::cda_plugin.CalibrationWarning")


@pytest.mark.parametrize(("name", "count"), [("levit_128s", 2), ("repvit_m0_9", 2), ("dla46_c", 1), ("dpn48b", 1)])
def test_a_model_gives_the_logits_of_the_map_that_it_is_assigned(name, count):
    model, images = timm.create_model(name, num_classes=3).eval(), torch.randn(2, 3, 224, 224)
    last = LastLayers.of(probe(model, images))
    features, linear = last.features(images), last.as_linear()
    nn.init.normal_(linear.weight, std=1 / float(features.norm()))
    nn.init.normal_(linear.bias)
    last.assign_(linear)
    assert len(last.shares) == count
    assert_close(model(images), linear(features), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kernel", [1, 3])
def test_a_convolution_counts_only_if_it_reads_one_position(kernel):
    model = nn.Sequential(nn.Conv2d(5, 3, kernel), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    probed = probe(model, images := torch.randn(2, 5, 4, 4))
    if kernel == 1:
        assert_close(LastLayers.of(probed).features(images), images.mean((2, 3)))
    else:
        with pytest.raises(cda.InputError, match="Use mode: finetune"):
            LastLayers.of(probed)


@pytest.mark.parametrize(
    "recipe",
    [["pretrained"], ["pretrained", "loss=class-balanced", "lr=0.1", "epochs=60"], ["lora", "epochs=1", "lr=1e-4"]],
)
def test_a_distilled_model_learns_and_exports_a_stock_model(recipe, tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.DeiTConfig(image_size=16, patch_size=8, num_labels=7, initializer_range=0.2, **sizes)
    transformers.DeiTForImageClassificationWithTeacher(config).save_pretrained(tmp_path / "base")
    tiny_processor().save_pretrained(tmp_path / "base")
    data = write_swatches(tmp_path / "data", palette(3), "abc", train=[40, 20, 10], test=30)
    given = ["--model", tmp_path / "base", "--dataset", data, "image_size=16", "crop_padding=0"]
    assert reported("train", tmp_path / "out", *recipe, *given)["before"]["accuracy"] > 0.8
    assert stock_probabilities(tmp_path / "out/model", swatches(palette(3)[2], 20, 7))["c"].mean() > 0.7
