"""What a model card owes to the model that it builds on."""

import re
from dataclasses import dataclass
from pathlib import Path

from .._core.files import looks_like_hub_id
from .adapter import Adapter

# The Hub refuses a card whose licence is not one of its ids. Any that this misses is still named, under "other".
_HUB_LICENCES = re.compile(
    r"apache-2\.0|mit|other|unknown|unlicense|isc|zlib|wtfpl|mpl-2\.0|bsl-1\.0|afl-3\.0|artistic-2\.0|eupl-1\.[12]"
    r"|bsd(-[23]-clause|-3-clause-clear)?|gpl(-[23]\.0)?|lgpl(-2\.1|-3\.0)?|agpl-3\.0|epl-[12]\.0|odbl|odc-by|cc|cc0-1\.0"
    r"|cc-by-(2\.[05]|[34]\.0)|cc-by-(sa|nc|nc-nd|nc-sa)-[34]\.0|cc-by-nc(-sa)?-2\.0|cc-by-nd-4\.0"
    r"|openrail(\+\+)?|creativeml-openrail-m|apple-(ascl|amlr)|gemma|fair-noncommercial-research-license"
)


@dataclass(frozen=True)
class Credit:
    base_model: str | None = None
    license: str | None = None
    license_name: str | None = None
    license_link: str | None = None


def credit_for(adapter: Adapter | None) -> Credit:
    """The Hub id and licence behind a model, from its own card. A local path is never part of it."""
    if adapter is None or not (source := adapter.origin()):
        return Credit()
    from huggingface_hub import ModelCard

    folder = Path(source)
    cached = [part.removeprefix("models--").replace("--", "/") for part in folder.parts if part.startswith("models--")]
    hub_id = cached[0] if cached else source if not folder.exists() and looks_like_hub_id(source) else None
    try:
        card = ModelCard.load(folder / "README.md" if folder.exists() else source).data.to_dict()
    except Exception:  # no card, no network or broken YAML: the export goes on with what the config says
        card = {"license": getattr(adapter.model, "pretrained_cfg", {}).get("license")}
    stated = {key: value for key, value in card.items() if isinstance(value, str) and value}
    base = stated["base_model"] if looks_like_hub_id(stated.get("base_model", ".")) else None
    licence, name, link = (stated.get(key) for key in ("license", "license_name", "license_link"))
    if licence is not None and not _HUB_LICENCES.fullmatch(_as_id(licence)):
        licence, name = "other", name or licence
    # A link to a file of the base model's repo would lead nowhere in ours.
    link = link if link and link.startswith("https://") else None
    return Credit(hub_id or base, licence and _as_id(licence), name and _as_id(name), link)


def _as_id(name: str) -> str:
    return re.sub(r"[^a-z0-9.+]+", "-", name.lower()).strip("-")
