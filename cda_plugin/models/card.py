"""The part of a model card that every export has: what it is, what it assumes, and how to load it."""

import re
from dataclasses import asdict

from huggingface_hub import ModelCard, ModelCardData

from ..calibration import Calibration
from .export import Export
from .loading import Credit

_PRIORS = {
    "calibration": "data with the class mix of the calibration rows",
    "uniform": "data in which all classes are equally common",
    "given": "data with the class shares given as the target prior",
    "estimated": "data with the class shares estimated from unlabelled images",
}

_LOADERS = {
    "timm": """import timm

model = timm.create_model({timm_source!r}, pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
probabilities = model(transform(image)[None]).{activation}""",
    "transformers": """from transformers import AutoImageProcessor, AutoModelForImageClassification

model = AutoModelForImageClassification.from_pretrained({source!r})
inputs = AutoImageProcessor.from_pretrained({source!r})(image, return_tensors="pt")
probabilities = model(**inputs).logits.{activation}""",
    "beside": """from cda_plugin import CDATemperatureWrapper

model = CDATemperatureWrapper.from_pretrained({source!r})
probabilities = model(pixel_values=pixel_values).logits.{activation}""",
    "alone": """from cda_plugin import CDATemperatureWrapper

model = CDATemperatureWrapper.from_pretrained({source!r}, model=module)
probabilities = model(pixel_values=pixel_values).logits.{activation}""",
}


def describe_prior(calibration: Calibration) -> str:
    return _PRIORS.get(calibration.prior_source, _PRIORS["given"])


def describe_placement(export: Export) -> str:
    if export.folded:
        return f"The calibration is folded into the last layer, so {export.library} alone applies it."
    if export.placement == "beside":
        return (
            f"The calibration is not folded into the weights, because {export.reason}. Stock loaders give "
            "uncalibrated outputs; load it with CDATemperatureWrapper.from_pretrained."
        )
    return f"Only the calibration is saved, without weights, because {export.reason}."


def markdown_text(text: str) -> str:
    """Text that Markdown shows as typed: no markup, HTML, maths or table cell can start in it."""
    escaped = re.sub(r"[\\`*_{}\[\]<>&|$~#!@]|:(?=\S)|(?<=www)\.", lambda match: f"&#{ord(match[0])};", text)
    return re.sub(r"\r\n|[\n\r\v\f\x85\u2028\u2029]", "<br>", escaped)


def model_card(
    export: Export,
    calibration: Calibration,
    credit: Credit,
    repo_id: str | None,
    results: str = "",
    **metadata: object,
) -> ModelCard:
    """`results` is Markdown, and `metadata` goes into the card's header."""
    data = ModelCardData(
        **asdict(credit),
        library_name=export.library,
        pipeline_tag="image-classification",
        tags=["calibration", "cda-plugin", *(["multi-label"] if calibration.multi_label else [])],
        **metadata,  # type: ignore[arg-type]
    )
    source = repo_id or "path/to/model"
    usage = _LOADERS[str(export.library) if export.folded else export.placement].format(
        source=source,
        timm_source=f"{'hf-hub' if repo_id else 'local-dir'}:{source}",
        activation="sigmoid()" if calibration.multi_label else "softmax(-1)",
    )
    base = markdown_text(credit.base_model or "an image classifier")
    sections = [
        f"---\n{data.to_yaml()}\n---",
        f"# {markdown_text(repo_id or 'Calibrated image classifier')}",
        f"This is {base}, calibrated by cda_plugin with the method {markdown_text(calibration.method)}. "
        + describe_placement(export),
        f"Its probabilities are meant for **{describe_prior(calibration)}** (see `calibration.json`).",
        f"Licence of the base model: {markdown_text(credit.license_name or credit.license or 'not stated')}.",
        f"## Usage\n\n```python\n{usage}\n```",
        results,
    ]
    return ModelCard("\n\n".join(sections).rstrip() + "\n")
