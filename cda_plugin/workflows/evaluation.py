"""`cda evaluate`."""

from dataclasses import replace

from .. import metrics
from ..checks import checked_scores
from ..data.predictions import FILE_NAME
from ..files import check_unused, staged_folder
from ..report.page import write_report
from ..report.results import Report
from .config import EvaluateConfig
from .process import this_process
from .scoring import class_names_for, facts_of, summary_options, view_of
from .source import open_images, open_predictions


def evaluate(config: EvaluateConfig) -> Report | None:
    """Score a model as it is, and write the report and the logits if there is an output folder."""
    if config.output is not None:
        check_unused(config.output)
    if config.predictions is not None:
        source, predictions = open_predictions(config)
    else:
        source, splits = open_images(config)
        predictions = source.predictions(replace(splits, calibration=None))
    if not this_process().is_main_process:
        return None
    logits, labels = (part.to(this_process().device) for part in predictions.scored)
    intervals = metrics.intervals(
        logits=logits, labels=labels, seed=config.seed, **summary_options(source, config)
    )
    facts = facts_of(source, {"scored": checked_scores(logits, None, labels).rows}, config)
    view = view_of("Measured", logits, labels, intervals, source, config.n_bins)
    report = Report(facts, [view], source.class_counts, class_names_for(source))
    if config.output is not None:
        with staged_folder(config.output) as folder:
            predictions.save(folder / FILE_NAME)
            write_report(report, folder)
    return report
