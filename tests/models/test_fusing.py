import copy
from functools import partial

import pytest
import timm
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from support.models import tiny_timm, tiny_transformers
from support.onednn import kernels_run, preferring_mkl, preferring_onednn
from torch import nn

import cda_plugin as cda
from cda_plugin.models.adapter import logits_for
from cda_plugin.models.fusing import Fused

NORM, CONVOLUTION, LINEAR = "aten::native_batch_norm", "mkldnn::_convolution_pointwise", "mkldnn::_linear_pointwise"


@pytest.fixture(autouse=True)
def onednn():
    torch.manual_seed(0)
    with preferring_onednn():
        yield


def images(rows, size=16):
    return torch.randn(rows, 3, size, size).contiguous(memory_format=torch.channels_last)


@torch.no_grad()
def as_if_trained(model):
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for each in (norm.running_var, *norm.parameters()):
                each.uniform_(0.5, 1.5)
            norm.running_mean.normal_(0, 0.3)
    return model.eval()


def fused_and_checked(model, *batches):
    """Every batch must get the logits of the model in float64, and the model must stay as it was."""
    exact, fused = copy.deepcopy(as_if_trained(model)).double(), Fused(partial(logits_for, model))
    for batch in batches:
        expected = logits_for(exact, batch).float()
        torch.testing.assert_close(fused(batch), expected, rtol=0, atol=2e-5 * float(expected.abs().max()))
    torch.testing.assert_close(model.state_dict(), exact.state_dict(), rtol=0, atol=0, check_dtype=False)
    return fused


def hub_resnet():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], num_labels=3)
    return transformers.ResNetForImageClassification(config)


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "tf_mobilenetv3_small_minimal_100", "hub"])
def test_a_real_network_loses_its_batch_norms_and_keeps_its_logits(name):
    model = hub_resnet() if name == "hub" else timm.create_model(name, num_classes=3)
    fused = fused_and_checked(model, images(4, 64), images(3, 64), images(1, 96))
    kernels = kernels_run(fused, images(4, 64))
    assert kernels[CONVOLUTION] >= kernels_run(fused.forward, images(4, 64))[NORM] > 0 == kernels[NORM]


@pytest.mark.parametrize("build", [tiny_timm, tiny_transformers])
@pytest.mark.parametrize(("preferring", "kernel"), [(preferring_onednn, LINEAR), (preferring_mkl, "mkl::_mkl_linear")])
def test_every_linear_layer_of_a_transformer_goes_to_the_faster_kernel(build, preferring, kernel):
    model = build()
    with preferring():
        fused = fused_and_checked(model, images(4), images(3))
        assert kernels_run(fused, images(4))[kernel] == sum(isinstance(each, nn.Linear) for each in model.modules())


def pairs(least, most):
    return st.tuples(*[st.integers(least, most)] * 2)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(pairs(1, 20), st.sampled_from([1, 3, 16]), pairs(1, 4), pairs(1, 3), pairs(0, 3), pairs(1, 2), st.data())
def test_a_convolution_of_any_shape_is_fused(widths, groups, kernel, stride, padding, dilation, data):
    channels = [width * groups for width in widths]
    convolution = nn.Conv2d(*channels, kernel, stride, padding, dilation, groups, data.draw(st.booleans()))
    model = nn.Sequential(convolution, nn.BatchNorm2d(channels[1]), nn.Flatten())
    model.to(memory_format=data.draw(st.sampled_from([torch.contiguous_format, torch.channels_last])))
    size = [(side - 1) * gap + data.draw(st.integers(1, 9)) for side, gap in zip(kernel, dilation, strict=True)]
    batches = (torch.randn(rows, *size, channels[0]).permute(0, 3, 1, 2) for rows in (4, 1, 3))
    assert fused_and_checked(model, *batches).agrees


class Block(nn.Module):
    def __init__(self, path, **norm):
        super().__init__()
        self.path, self.conv = path, nn.Conv2d(3, 3, 3, padding=1)
        self.norm, self.other = nn.BatchNorm2d(3, eps=0.1, **norm), nn.BatchNorm2d(3)

    def forward(self, inputs):
        return self.path(self, self.conv(inputs)).square().mean((2, 3))


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(lambda block, found: block.norm(found) + found, id="a shortcut reads it too"),
        pytest.param(lambda block, found: block.norm(found) + block.other(found), id="two norms read it"),
        pytest.param(lambda block, found: block.other(block.conv(block.norm(found))), id="the layer is shared"),
        pytest.param(lambda block, found: block.norm(found.clamp_(-20, 20)), id="only later rows are clamped"),
        pytest.param(lambda block, found: block.norm(found) if len(found) == 4 else found, id="later rows skip it"),
        pytest.param(
            lambda block, found: (block.norm if len(found) == 4 else block.other)(found), id="or take another"
        ),
    ],
)
def test_a_norm_that_cannot_be_folded_changes_no_answer(path):
    fused_and_checked(Block(path), images(4), 100 * images(4), images(3), images(4))


def test_a_masked_logit_does_not_hide_a_wrong_fold():
    model = as_if_trained(Block(lambda block, found: block.norm(found) + found))
    fused = Fused(lambda inputs: logits_for(model, inputs).index_fill(1, torch.tensor(0), -1e9))
    for batch in (images(4), images(4)):
        torch.testing.assert_close(fused(batch), fused.forward(batch))


def test_a_norm_without_weights_is_folded():
    fused = fused_and_checked(Block(lambda block, found: block.norm(found), affine=False), images(4), images(4))
    assert not kernels_run(fused, images(4))[NORM]


def test_the_precision_that_was_asked_for_is_kept():
    fused = Fused(partial(logits_for, as_if_trained(hub_resnet())))
    with torch.autocast("cpu", torch.bfloat16):
        for batch in (images(4), images(4)):
            assert torch.equal(fused(batch), fused.forward(batch))
        assert fused.agrees and not kernels_run(fused, batch).keys() & {LINEAR, CONVOLUTION}


def test_a_compiled_model_stays_one_graph():
    model = as_if_trained(Block(lambda block, found: block.norm(found)))
    fused = Fused(partial(logits_for, torch.compile(model, backend="aot_eager", fullgraph=True)))
    for batch in (images(4), images(4)):
        torch.testing.assert_close(fused(batch), logits_for(model, batch))


def test_a_fit_that_chooses_to_fuse_gives_the_same_map(monkeypatch):
    model, inputs, clock, unfused = as_if_trained(hub_resnet()), images(400), [0.0], []
    head = model.classifier[1].requires_grad_(False)
    head.weight.div_(logits_for(model, inputs).std(0)[:, None])
    head.bias.sub_(logits_for(model, inputs).mean(0))
    labels = torch.multinomial(logits_for(model, inputs).mul(2).softmax(1), 1)[:, 0]
    batches = list(zip(inputs.split(8), labels.split(8), strict=True))

    def fitted(**pace):
        return cda.CDATemperatureWrapper(model).fit(batches, method="ts", **pace)(inputs).logits

    def slow_unless_folded(_, arguments, outputs):
        unfused.append(outputs is not arguments[0] or arguments[0].is_contiguous())
        clock[0] += 1 + unfused[-1] + arguments[0].is_contiguous()

    expected = fitted(batch_size=8, channels_last=False)
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    with model.resnet.embedder.embedder.normalization.register_forward_hook(slow_unless_folded):
        torch.testing.assert_close(fitted(batch_size=8), expected, atol=1e-3, rtol=1e-3)
    assert unfused.count(False) > len(batches) / 2
