"""`mode: head`: a solved head, and predictions to calibrate it on without holding a row out."""

from dataclasses import replace

import torch
from accelerate import Accelerator
from torch import Tensor, nn

from .._core.kernels import spectrum
from .._core.tensors import as_tensor
from ..calibration.mixing.candidates import Linear
from ..data.cuts import halved
from ..data.split import Split
from ..task import HeldOut, Predictions, Task
from .features import Backbone
from .solver import solve_head


def solve_(backbone: Backbone, train: Split, task: Task, accelerator: Accelerator) -> Predictions:
    """Set the model's head, and return the training rows' out-of-fold predictions."""
    with accelerator.autocast():
        features = as_tensor(backbone.features(train), "features")  # the solver needs a device with float64
    labels = train.labels(task)
    head, rows, logits = solve_head(features, labels.to(features.device), task.classes)
    backbone.last.assign_(set_(backbone.last.as_linear(), head, features))
    origin, rows = f"{train.origin}, each by a head that was solved without it", rows.cpu()
    return Predictions(logits.cpu(), labels[rows], task, origin, train.row_ids[rows])


@torch.no_grad()
def set_(layer: nn.Linear, solved: Linear, features: Tensor) -> nn.Linear:
    """A layer without a bias takes it along the direction in which the features are most nearly constant."""
    weight, bias = solved
    if layer.bias is None:
        sizes, axes = spectrum(features.T @ features)
        known = sizes > sizes.max() * len(sizes) * torch.finfo(sizes.dtype).eps
        constant = axes[:, known] @ (features.sum(0) @ axes / sizes)[known]
        weight = weight + torch.outer(constant, bias)
    else:
        layer.bias.copy_(bias)
    layer.weight.copy_(weight.T)
    return layer


def with_out_of_fold(
    backbone: Backbone, out_of_fold: Predictions, rows: HeldOut[Split], accelerator: Accelerator
) -> tuple[HeldOut[Predictions], Predictions]:
    """The rows to calibrate on and to score, and the held-out ones whose class mix is the default prior."""
    fingerprint, head = backbone.classifier.fingerprint, backbone.last.as_linear()

    @torch.no_grad()
    def predicted(split: Split) -> Predictions:
        with accelerator.autocast():
            features = backbone.features(split)
        logits: Tensor = head(features).cpu()
        return Predictions(logits, split.labels(rows.task), rows.task, split.origin, split.row_ids, fingerprint)

    held_out = rows.map(predicted)
    parts = [part for part in (out_of_fold, held_out.calibration) if part is not None and len(part.labels)]
    if not parts:  # every class has one training row
        return halved(held_out, held_out.scored.labels, 0, rows.scored.row_ids), held_out.scored
    joined = {name: torch.cat([getattr(part, name) for part in parts]) for name in ("logits", "labels", "row_ids")}
    calibration = replace(held_out.scored, origin=", and ".join(part.origin for part in parts), **joined)  # type: ignore[arg-type]
    return replace(held_out, calibration=calibration), held_out.parts[0]
