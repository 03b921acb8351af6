"""The model card: what the model is, what it assumes, how to load it, and how it scored if that is known."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..calibration import Calibration
from ..decisions import Rule
from ..decisions.acceptance import promised_mix, why_none_is_accepted
from ..models.credit import Credit

_PRIORS = {
    "calibration": "data with the class mix of the calibration rows",
    "held-out": "data with the class mix of the held-out rows",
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


_THRESHOLDS = {
    False: """from safetensors.torch import load_file

stored = load_file({file!r})""",
    True: """from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

stored = load_file(hf_hub_download({source!r}, "calibration.safetensors"))""",
}
_DECISIONS = {
    "shortlist": 'shortlist = probabilities >= stored["shortlist_thresholds"]',
    "acceptance": 'accepted = (probabilities >= stored["acceptance_thresholds"]).any(-1)',
    "tags": 'tags = probabilities >= stored["tags_thresholds"]',
}


def describe_rule(rule: Rule) -> str:
    if "rows_needed" in rule.settings:
        return why_none_is_accepted(rule.settings)
    if absent := rule.settings.get("classes_without_rows"):
        return f"{_promise(rule)} That leaves out classes without calibration rows, of which there are {absent:,}."
    return _promise(rule)


def _promise(rule: Rule) -> str:
    aims = {name: f"{100 * level:.4g}%" for name, level in rule.settings.items() if isinstance(level, float)}
    if rule.name == "shortlist":
        over = rule.settings["over"]
        return f"Shortlists are set to hold the true class {aims['coverage']} of the time, on average over {over}."
    if rule.name == "acceptance":
        promise = f"a precision of {aims['precision']} with {aims['confidence']} confidence"
        return f"Accepted answers are set to reach {promise}, on {promised_mix(rule.settings)}."
    wanted = [f"a {name} of {level}" for name, level in aims.items()] or [f"the best {rule.settings['average']}-F1"]
    return f"Tag thresholds are set for {wanted[0]}."


def describe_prior(calibration: Calibration) -> str:
    return _PRIORS.get(calibration.prior_source, _PRIORS["given"])


def markdown_text(text: str) -> str:
    """Text that Markdown shows as typed: no markup, HTML, maths or table cell can start in it."""
    escaped = re.sub(r"[\\`*_{}\[\]<>&|$~#!@]|:(?=\S)|(?<=www)\.", lambda match: f"&#{ord(match[0])};", text)
    return re.sub(r"\r\n|[\n\r\v\f\x85\u2028\u2029]", "<br>", escaped)


@dataclass(frozen=True)
class Card:
    """`results` is Markdown, `metadata` goes into the card's header, and `figures` are written beside it."""

    credit: Credit
    repo_id: str | None = None
    results: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    figures: Mapping[str, bytes] = field(default_factory=dict)

    def write(self, folder: Path, calibration: Calibration, library: str | None, placement: str, about: str) -> None:
        from huggingface_hub import ModelCard, ModelCardData

        credit, repo_id = self.credit, self.repo_id
        data = ModelCardData(
            **asdict(credit),
            library_name=library,
            pipeline_tag="image-classification",
            tags=["calibration", "cda-plugin", *(["multi-label"] if calibration.multi_label else [])],
            **self.metadata,
        )
        source = repo_id or "path/to/model"
        usage = _LOADERS[str(library) if placement == "folded" else placement].format(
            source=source,
            timm_source=f"{'hf-hub' if repo_id else 'local-dir'}:{source}",
            activation="sigmoid()" if calibration.multi_label else "softmax(-1)",
        )
        base = markdown_text(credit.base_model or "an image classifier")
        sections = [
            f"---\n{data.to_yaml()}\n---",
            f"# {markdown_text(repo_id or 'Calibrated image classifier')}",
            f"This is {base}, calibrated by cda_plugin with the method {markdown_text(calibration.method)}. {about}",
            f"Its probabilities are meant for **{describe_prior(calibration)}**.",
            f"Licence of the base model: {markdown_text(credit.license_name or credit.license or 'not stated')}.",
            f"## Usage\n\n```python\n{usage}\n```",
            *self._decisions(calibration, source),
            self.results,
        ]
        ModelCard("\n\n".join(sections).rstrip() + "\n").save(folder / "README.md")
        for name, content in self.figures.items():
            (folder / name).write_bytes(content)

    def _decisions(self, calibration: Calibration, source: str) -> list[str]:
        if not calibration.rules:
            return []
        loading = _THRESHOLDS[bool(self.repo_id)].format(source=source, file=f"{source}/calibration.safetensors")
        code = "\n".join([loading, *map(_DECISIONS.__getitem__, calibration.rules)])
        return ["## Decisions", " ".join(map(describe_rule, calibration.rules.values())), f"```python\n{code}\n```"]
