"""Make a model that someone else will save, such as the Trainer, into an export."""

from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..calibration import Calibration
from ..models.classifier import Classifier
from ..models.credit import credit_for
from ..models.probing import Probe
from .card import Card
from .folder import Export, write_beside_weights
from .folding import Heads, fold_, holds_fold


def fold_in_place_(classifier: Classifier, calibration: Calibration) -> None:
    """Fold in float32, and have the model's own `save_pretrained` write the rest of an export."""
    model: Any = classifier.model
    calibration = calibration.replace(task=classifier.agreed_task(calibration.task)).cpu()
    device = next(model.parameters()).device
    try:  # on the CPU, since a GPU's TF32 rounding would look like a wrong fold
        model.to("cpu", torch.float32)
        heads = fold_(probed := classifier.probe(), calibration)
    finally:
        model.to(device)
    classifier.library.state_(calibration.task)
    # The Trainer tells no callback when it saves the final model.
    if hasattr(model, "save_pretrained"):
        model.save_pretrained = partial(_save_as_export, classifier, probed, calibration, heads)


def _save_as_export(
    classifier: Classifier,
    probed: Probe,
    calibration: Calibration,
    heads: Heads,
    save_directory: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    model: Any = classifier.model
    result = type(model).save_pretrained(model, save_directory, *args, **kwargs)
    # A model that was trained further is an ordinary one again.
    if kwargs.get("is_main_process", True) and holds_fold(probed, heads, calibration):
        folder, adapter = Path(save_directory), classifier.library
        adapter.save_preprocessing(folder)
        card = None if (folder / "README.md").exists() else Card(credit_for(adapter))
        write_beside_weights(Export(folder, "folded", adapter.library), calibration, heads, card)
    return result
