import copy
import json
import warnings

import numpy as np
import peft
import pytest
import timm
import timm.utils
import torch
import transformers as hf
from support.commands import python
from support.data import picture
from support.models import tiny_processor, tiny_timm, tiny_transformers
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, Subset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import cda_plugin as cda
from cda_plugin.models.loading import adapter_for, load_model
from cda_plugin.task import Task

pytestmark = pytest.mark.filterwarnings("ignore::cda_plugin.CalibrationWarning")
IMAGE = picture([0], np.random.default_rng(0), 64)
SMALL = {"hidden_size": 12, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 5}


def calibration(classes=5, **options):
    return cda.Calibration(
        1 + torch.rand(classes), torch.randn(classes), prior=torch.full([classes], 1 / classes), **options
    )


def of_timm(name, **args):
    return lambda: (timm.create_model(name, num_classes=5, **args), None)


def of_transformers(kind, **settings):
    return lambda: (kind(kind.config_class(num_labels=5, **settings)), tiny_processor())


def image_gpt():
    config = hf.ImageGPTConfig(vocab_size=9, n_positions=16, n_embd=12, n_layer=1, n_head=1, num_labels=5)
    processor = hf.ImageGPTImageProcessor(
        clusters=np.random.default_rng(0).uniform(-1, 1, (8, 3)), size={"height": 4, "width": 4}
    )
    return hf.ImageGPTForImageClassification(config), processor


def timm_wrapper():
    config = hf.TimmWrapperConfig(architecture="test_resnet", num_labels=5)
    model = hf.TimmWrapperForImageClassification(config)
    return model, hf.TimmWrapperImageProcessor(model.timm_model.pretrained_cfg)


HEADS = {
    "linear": of_timm("test_resnet"),
    "convolution": of_timm("dla46_c"),
    "pair": of_timm("deit_tiny_distilled_patch16_224", depth=1),
    "behind a norm": of_timm("levit_128s"),
    "list": of_timm("crossvit_tiny_240"),
    "small module": of_timm("repvit_m0_9"),
    "hidden layers as wide as the head": of_transformers(
        hf.ViTForImageClassification, image_size=16, patch_size=8, **SMALL
    ),
    "sequential": of_transformers(hf.ResNetForImageClassification, embedding_size=5, hidden_sizes=[8], depths=[1]),
    "with teacher": of_transformers(hf.DeiTForImageClassificationWithTeacher, image_size=16, patch_size=8, **SMALL),
    "timm wrapper": timm_wrapper,
}


def stock(folder):
    if "model_type" in json.loads((folder / "config.json").read_text()):
        return type(load_model(folder).model).from_pretrained(folder).eval()
    return timm.create_model(f"local-dir:{folder}", pretrained=True).eval()


@torch.no_grad()
def probabilities(model, inputs):
    output = model(**inputs) if isinstance(inputs, dict) else model(inputs)
    return getattr(output, "logits", output).float().softmax(1)


def randomised(model):
    with torch.no_grad():
        for weight in model.parameters():
            if len(weight.shape) and len(weight) == 5:
                weight.normal_(0, 0.3)
    return model.eval()


def piped(folder, classes):
    results = hf.pipeline("image-classification", str(folder), top_k=classes, device="cpu")(IMAGE)
    return {result["label"]: result["score"] for result in results}


@pytest.mark.parametrize("kind", HEADS)
def test_every_kind_of_head_folds_and_loads_back(kind, tmp_path):
    model, processor = HEADS[kind]()
    before = copy.deepcopy(randomised(model).state_dict())
    wrapper = cda.CDATemperatureWrapper(model, calibration=calibration(), image_processor=processor)
    assert wrapper.save_pretrained(tmp_path / "out").folded
    inputs = adapter_for(model, processor).preprocess([IMAGE])
    assert_close(probabilities(stock(tmp_path / "out"), inputs), probabilities(wrapper, inputs), atol=1e-5, rtol=0)
    loaded = cda.CDATemperatureWrapper.from_pretrained(tmp_path / "out")
    assert_close(probabilities(loaded, inputs), probabilities(wrapper, inputs), atol=1e-5, rtol=0)
    assert_close(probabilities(loaded.model, inputs), probabilities(model, inputs), atol=1e-5, rtol=0)
    assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_a_head_that_cannot_fold_keeps_its_weights_and_says_so(tmp_path):
    model = randomised(timm.create_model("volo_d1_224", num_classes=5))
    wrapper, inputs = cda.CDATemperatureWrapper(model, calibration=calibration()), torch.randn(1, 3, 224, 224)
    with pytest.warns(cda.CalibrationWarning, match="beside the weights"):
        assert wrapper.save_pretrained(tmp_path).placement == "beside"
    assert "not folded" in (tmp_path / "README.md").read_text()
    assert_close(stock(tmp_path).state_dict(), model.state_dict(), atol=0, rtol=0)
    assert_close(cda.CDATemperatureWrapper.from_pretrained(tmp_path)(inputs), wrapper(inputs))


@pytest.mark.parametrize(("bias", "placement"), [(None, "folded"), ([0, 1, 0, -1, 2], "beside")])
def test_a_head_without_a_bias_folds_only_a_scale(bias, placement, tmp_path):
    model, processor = image_gpt()
    scaled = cda.Calibration([1, 2, 3, 2, 1], bias)
    wrapper = cda.CDATemperatureWrapper(randomised(model), calibration=scaled, image_processor=processor)
    assert wrapper.save_pretrained(tmp_path).placement == placement
    inputs = adapter_for(model, processor).preprocess([IMAGE])
    assert_close(probabilities(stock(tmp_path), inputs), probabilities(model if bias else wrapper, inputs))
    loaded = cda.CDATemperatureWrapper.from_pretrained(tmp_path)
    assert_close(probabilities(loaded, inputs), probabilities(wrapper, inputs))


def test_a_plain_module_saves_its_calibration_alone(tmp_path):
    model, inputs = nn.Linear(4, 5), torch.randn(2, 4)
    wrapper = cda.CDATemperatureWrapper(model, calibration=calibration())
    assert wrapper.save_pretrained(tmp_path).placement == "alone"
    assert_close(cda.CDATemperatureWrapper.from_pretrained(tmp_path, model)(inputs), wrapper(inputs))
    with pytest.raises(ValueError, match="model="):
        cda.CDATemperatureWrapper.from_pretrained(tmp_path)


def test_a_model_that_its_config_does_not_describe_is_refused(tmp_path):
    model = randomised(timm.create_model("test_resnet", num_classes=5))
    model.act1 = nn.Tanh()
    with pytest.raises(ValueError, match="cannot rebuild this ResNet"):
        cda.CDATemperatureWrapper(model, calibration=calibration()).save_pretrained(tmp_path / "out")
    assert not list(tmp_path.iterdir())


def with_lora(model):
    return peft.get_peft_model(
        model, peft.LoraConfig(target_modules="all-linear", modules_to_save=["classifier"], init_lora_weights=False)
    )


@pytest.mark.parametrize(
    "dress",
    [
        lambda model: torch.compile(model, backend="eager"),
        nn.DataParallel,
        torch.optim.swa_utils.AveragedModel,
        timm.utils.ModelEmaV3,
        with_lora,
        nn.Module.bfloat16,
    ],
)
def test_compiled_parallel_averaged_adapted_and_half_models(dress, tmp_path):
    model, inputs = dress(tiny_transformers(5)).eval(), {"pixel_values": torch.randn(2, 3, 16, 16)}
    wrapper = cda.CDATemperatureWrapper(model, calibration=calibration())
    keys = list(model.state_dict())
    assert wrapper.save_pretrained(tmp_path).folded
    assert list(model.state_dict()) == keys
    assert_close(probabilities(stock(tmp_path), inputs), probabilities(wrapper.float(), inputs), atol=1e-5, rtol=0)


@pytest.mark.parametrize("build", [lambda: (tiny_timm(), None), lambda: (tiny_transformers(), tiny_processor())])
@pytest.mark.parametrize("multi_label", [False, True])
def test_the_pipeline_gives_the_wrappers_probabilities(build, multi_label, tmp_path):
    model, processor = build()
    wrapper = cda.CDATemperatureWrapper(
        model, calibration=calibration(3, task=Task(("cat", "dog", "eel"), multi_label)), image_processor=processor
    )
    wrapper.save_pretrained(tmp_path)
    inputs = adapter_for(model, processor).preprocess([IMAGE])
    logits = wrapper(pixel_values=inputs["pixel_values"] if processor else inputs).logits[0]
    expected = logits.sigmoid() if multi_label else logits.softmax(0)
    assert piped(tmp_path, 3) == pytest.approx(
        dict(zip(wrapper.calibration.class_names, expected.tolist(), strict=True)), abs=1e-5
    )


def test_an_output_that_holds_files_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="not empty"):
        cda.CDATemperatureWrapper(tiny_timm(5), calibration=calibration()).save_pretrained(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_hub_models_load_without_this_package(name, tmp_path):
    import datasets

    if name.startswith("timm"):
        model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    else:
        model = hf.AutoModelForImageClassification.from_pretrained(name)
    adapter, rng = adapter_for(model), np.random.default_rng(0)
    images = [picture([index % 3], rng) for index in range(8)]
    labels = torch.multinomial(probabilities(model, adapter.preprocess(images)), 1)[:, 0].tolist()
    wrapper = cda.CDATemperatureWrapper(model, torch.logspace(3, 1, 1000))
    wrapper.fit(datasets.Dataset.from_dict({"image": images, "label": labels}), "cda-ts").save_pretrained(
        tmp_path / "out"
    )
    IMAGE.save(tmp_path / "image.png")
    card = (tmp_path / "out/README.md").read_text()
    assert f"base_model: {name}" in card
    assert "license: apache-2.0" in card
    snippet = card.split("```python")[1].split("```")[0].replace("path/to/model", str(tmp_path / "out"))
    script = f"""
import sys; sys.modules["cda_plugin"] = None
from PIL import Image; image = Image.open({str(tmp_path / "image.png")!r})
{snippet}
from transformers import pipeline
best = pipeline("image-classification", {str(tmp_path / "out")!r}, device="cpu")(image)[0]["score"]
print([best, *probabilities[0].tolist()])
"""
    best, *actual = json.loads(python("-c", script).splitlines()[-1])
    expected = probabilities(wrapper, adapter.preprocess([IMAGE]))[0]
    assert_close(torch.tensor([best, *actual]), torch.cat([expected.max()[None], expected]), atol=1e-4, rtol=0)


@pytest.mark.parametrize("dropout", [False, True])
@pytest.mark.parametrize(("name", "head"), [("test_resnet", "fc"), ("test_convnext", "head.fc"), ("test_vit", "head")])
def test_a_last_layer_that_was_assigned_by_hand_exports(name, head, dropout, tmp_path):
    model, images = timm.create_model(name), torch.randn(2, 3, 160, 160)
    layer = nn.Linear(model.get_classifier().in_features, 5)
    model.set_submodule(head, assigned := nn.Sequential(nn.Dropout(), layer) if dropout else layer)
    wrapper = cda.CDATemperatureWrapper(randomised(model), calibration=calibration())
    wrapper.save_pretrained(tmp_path / "out")
    stock = timm.create_model(f"local-dir:{tmp_path / 'out'}", pretrained=True).eval()
    assert_close(probabilities(stock, images), probabilities(wrapper, images), atol=1e-4, rtol=0)
    assert (model.get_classifier(), model.num_classes) == (assigned, 1000)


def test_a_transform_with_another_mean_is_told_a_fix_that_works(image_folder, tmp_path):
    model = randomised(timm.create_model("test_resnet", num_classes=3))
    steps = [transforms.Resize((160, 160)), transforms.ToTensor(), transforms.Normalize(0.3, 0.2)]
    images = ImageFolder(image_folder / "train", transforms.Compose(steps))
    wrapper = cda.CDATemperatureWrapper(model).fit(DataLoader(Subset(images, range(len(images))), 8))
    with pytest.warns(cda.CalibrationWarning, match="another mean or std"):
        wrapper.save_pretrained(tmp_path / "first")
    model.pretrained_cfg.update(mean=[0.3] * 3, std=[0.2] * 3, crop_pct=1.0)
    with warnings.catch_warnings():
        warnings.simplefilter("error", cda.CalibrationWarning)
        wrapper.save_pretrained(tmp_path / "second")
    exported = load_model(tmp_path / "second").preprocess([images.loader(images.samples[0][0])])
    assert_close(exported[0], images[0][0], atol=0.2, rtol=0)


def test_a_fit_on_another_size_than_the_exports_is_told_a_fix_that_works(tmp_path):
    model = randomised(timm.create_model("test_resnet", num_classes=5))
    wrapper = cda.CDATemperatureWrapper(model).fit([(torch.randn(20, 3, 32, 32), torch.arange(20) % 5)])
    with pytest.warns(cda.CalibrationWarning, match=r"of \(32, 32\) pixels.*makes \(160, 160\)"):
        wrapper.save_pretrained(tmp_path / "first")
    model.pretrained_cfg.update(input_size=(3, 32, 32), crop_pct=1.0)
    with warnings.catch_warnings():
        warnings.simplefilter("error", cda.CalibrationWarning)
        wrapper.save_pretrained(tmp_path / "second")
    assert load_model(tmp_path / "second").preprocess([IMAGE]).shape == (1, 3, 32, 32)
