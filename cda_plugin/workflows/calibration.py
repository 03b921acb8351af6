"""`cda calibrate`."""

from ..data.sources import UNSPLIT
from ..errors import InputError
from ..files import check_unused
from ..report.results import Report
from .config import CalibrateConfig
from .finishing import Finish, checked_destination
from .source import open_images, open_predictions


def calibrate(config: CalibrateConfig) -> Report | None:
    """Fit on held-out rows, score on others, and write the model, the logits and the report.

    Under `accelerate launch` the forward pass is shared out, and only the main process returns a report.
    """
    check_unused(config.output)
    if config.push_to_hub is not None and config.model is None:
        raise InputError("--push-to-hub needs a model to push. Pass --model.")
    destination = checked_destination(config)
    if config.predictions is not None:
        source, predictions = open_predictions(config)
        return Finish.checked(config, source, destination).run(predictions)
    source, splits = open_images(config)
    asked = config.class_counts or config.calibration_split or config.test_split
    if splits.scored is not None and splits.scored.name == UNSPLIT and not asked:
        raise InputError(
            f"{config.dataset} has no splits, so these may be the training images. If they are held out, "
            f"pass --class-counts or --calibration-split {UNSPLIT}."
        )
    finish = Finish.checked(config, source, destination)
    return finish.run(source.predictions(splits))
