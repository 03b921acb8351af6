"""Export one model of every timm family and every transformers image classifier, and check each.

python recipes/benchmarks/zoo.py [NAME ...]
"""

import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from common import print_table
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES

import cda_plugin as cda
from cda_plugin.losses.base import logits_of
from cda_plugin.models.adapter import call
from cda_plugin.models.loading import adapter_for

CLASSES = 7
TOLERANCE = 1e-4
_SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
# Where a class's default config does not run, or has billions of weights.
SETTINGS: dict[str, dict[str, Any]] = {
    "TimmWrapper": {"architecture": "resnet18"},
    "PerceiverLearned": {"image_size": 224, "d_model": 512, "num_self_attends_per_block": 1},
    "PerceiverFourier": {"d_model": 261, "num_cross_attention_heads": 1, "num_self_attends_per_block": 1},
    "PerceiverConvProcessing": {"d_model": 322, "num_cross_attention_heads": 1, "num_self_attends_per_block": 1},
    "ShieldGemma2": {"text_config": _SMALL, "vision_config": _SMALL},
}
Built = tuple[Any, Any]


def smallest_timm(family: str) -> Built:
    def size(name: str) -> float:
        try:
            with torch.device("meta"):
                return sum(weight.numel() for weight in timm.create_model(name, num_classes=CLASSES).parameters())
        except (RuntimeError, NotImplementedError):  # it reads a tensor while it is built
            return float("inf")

    names = timm.list_models(module=family, exclude_filters=["*_enc"])
    return timm.create_model(min(names[:40], key=size), num_classes=CLASSES), None


def default_transformers(name: str) -> Built:
    kind = getattr(transformers, name)
    config = kind.config_class(num_labels=CLASSES, **SETTINGS.get(name.replace("ForImageClassification", ""), {}))
    # These do not take plain pixels, so the export needs their processors to make inputs.
    processors = {
        "Siglip2": transformers.Siglip2ImageProcessor,
        "ImageGPT": lambda: transformers.ImageGPTImageProcessor(
            clusters=2 * torch.rand(512, 3) - 1, size={"height": 8, "width": 8}
        ),
        "Perceiver": transformers.PerceiverImageProcessor,
    }
    return kind(config), processors.get(name.partition("For")[0], lambda: None)()


def models() -> Iterator[tuple[str, Callable[[], Built]]]:
    for family in timm.list_modules():
        yield f"timm {family}", partial(smallest_timm, family)
    for names in MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES.values():
        for name in [names] if isinstance(names, str) else names:
            yield f"transformers {name}", partial(default_transformers, name)


@torch.no_grad()
def outcome(build: Callable[[], Built], folder: Path) -> tuple[str, str]:
    torch.manual_seed(0)
    model, processor = build()
    calibration = cda.Calibration(
        1 + torch.rand(CLASSES), torch.randn(CLASSES), mixing=torch.randn(CLASSES, CLASSES) / 4
    )
    wrapper = cda.CDATemperatureWrapper(model, calibration=calibration, image_processor=processor)
    if not any(weight.shape[:1] == (CLASSES,) for weight in model.parameters()):
        wrapper.save_pretrained(folder)  # a model without a class head must be refused
        return "WRONG", "it has no class head, but was exported"
    inputs = adapter_for(model.eval(), processor).sample_inputs()
    if isinstance(inputs, torch.Tensor):
        inputs = torch.randn_like(inputs)  # not the images that the export checks itself on
    heads = [weight for weight in model.parameters() if weight.shape[:1] == (CLASSES,)]
    for weight in heads:
        weight.normal_()
    # Logits of a trained model's size, whatever the size of the random features.
    size = logits_of(call(model, inputs)).std().clamp(min=1e-3)
    for weight in heads:
        weight.mul_(3 / size) if weight.ndim > 1 else weight.normal_()
    export = wrapper.save_pretrained(folder)
    if not export.folded:
        loaded = cda.CDATemperatureWrapper.from_pretrained(folder)
    elif export.library == "timm":
        loaded = timm.create_model(f"local-dir:{folder}", pretrained=True)
    else:
        loaded = transformers.AutoModelForImageClassification.from_pretrained(folder)
    expected, actual = (logits_of(call(each.eval(), inputs)).softmax(1) for each in (wrapper, loaded))
    error = float((actual - expected).abs().max())
    return (export.placement if error <= TOLERANCE else "WRONG"), export.reason or f"{error:.0e}"


def main() -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tally: Counter[str] = Counter()

    def rows() -> Iterator[list[str]]:
        for name, build in models():
            if sys.argv[1:] and not any(wanted in name for wanted in sys.argv[1:]):
                continue
            with tempfile.TemporaryDirectory() as folder:
                try:
                    result, detail = outcome(build, Path(folder))
                except cda.InputError as error:
                    result, detail = "refused", str(error)
                except Exception as error:
                    result, detail = "not built", repr(error)[:150]
            tally[result] += 1
            yield [name, result, detail]

    print_table("Exports", ["Model", "Result", "Largest error, or the reason"], rows())
    print(f"\n{dict(tally)} of {tally.total()}")
    sys.exit(tally["WRONG"] > 0)


if __name__ == "__main__":
    main()
