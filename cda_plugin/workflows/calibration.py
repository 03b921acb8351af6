"""`cda calibrate`."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from .._core.errors import InputError, collected_warnings
from .._core.files import staged_folder
from .._core.process import this_process
from ..calibration import Calibration, estimate_prior
from ..calibration.cross_fitting import cross_fitted
from ..calibration.deciding import Levels, fit_rules, rules_without_each_row
from ..calibration.fit import FitOptions, fit, fit_with_weights
from ..calibration.methods import METHODS, usable_methods
from ..calibration.priors import calibration_prior, unused_classes
from ..calibration.repeats import grouped
from ..data.batches import Batching
from ..data.cuts import halved
from ..data.listing import UNSPLIT
from ..data.roles import unlabelled_split
from ..data.sources import DataSource
from ..data.split import Split
from ..export.card import Card
from ..export.folder import export
from ..io.predictions import FILE_NAME, write_predictions
from ..models.classifier import Classifier
from ..models.credit import credit_for
from ..models.predict import forward_pass
from ..report.card import with_results
from ..report.page import write_report
from ..report.results import Report
from ..report.scoring import Fitted, Scoring, compared
from ..task import HeldOut, Predictions, Task
from ..task.doubts import check_matching
from ..task.overlap import without_copies
from ..task.priors import Prior
from .config import CalibrateConfig, FitSettings
from .evaluation import given_prior, open_inputs, predicted

if TYPE_CHECKING:
    from ..export.hub import Destination


def calibrate(config: CalibrateConfig) -> Report | None:
    """Fit on held-out rows, score on others, and write the model, the logits and the report.

    Under `accelerate launch` the forward pass is shared out, and only the main process returns a report.
    """
    process, destination = this_process(), checked_destination(config)
    batching = config.part(Batching, process=process)
    said_held_out = config.class_counts or config.calibration_split or config.test_split
    with staged_folder(config.output) if process.is_main else nullcontext() as folder:
        with collected_warnings(early=True) as data_doubts:
            classifier, earlier, rows = open_inputs(config)
        if isinstance(rows.scored, Split) and rows.scored.name == UNSPLIT and not said_held_out:
            raise InputError(
                f"{rows.name} has no splits, so these may be the training images. If they are held out, "
                f"pass --class-counts or --calibration-split {UNSPLIT}."
            )
        plan = Plan.of(config, rows)
        held_out = predicted(classifier, rows, batching)
        deployed = plan.deployed(classifier, batching)
        if folder is None:
            return None
        with collected_warnings() as doubts:
            # Saved scores may tie by rounding, so only images count as copies.
            held_out = (without_copies(held_out) if isinstance(rows.scored, Split) else held_out).map(grouped)
            check_matching(held_out.parts)
        held_out = held_out if config.cross_fit else _divided(held_out, config.seed)
        calibration, report = fit_and_score(classifier, held_out, plan, deployed, doubts + data_doubts)
        if config.cross_fit and held_out.calibration is not None:
            report = report.noting("There are two held-out splits, so --cross-fit changes nothing.")
        if earlier is not None:
            report = report.noting("The model's earlier calibration is replaced, so Before is the model without it.")
        credit = credit_for(classifier.adapter if classifier else None)
        card = Card(credit, destination.repo_id if destination else None)
        report = write_results(folder, classifier, held_out, calibration, report, card)
    return pushed(report, destination, config.output)


def checked_destination(config: FitSettings) -> "Destination | None":
    if config.push_to_hub is None:
        return None
    if config.model is None:
        raise InputError("--push-to-hub needs a model to push. Pass --model.")
    if config.public and config.private:
        raise InputError("Both --public and --private are given. Pass one of them.")
    from ..export.hub import Destination

    private = config.private if config.private or config.public else None
    return Destination(config.push_to_hub, private, config.revision, config.create_pr).checked()


@dataclass(frozen=True)
class Plan:
    """What follows the forward pass. It is all checked before that slow part."""

    options: FitOptions
    levels: Levels
    scoring: Scoring
    unlabelled: Split | None
    """Images to estimate the prior from."""
    prior_source: str | None = None

    @classmethod
    def of(cls, config: FitSettings, rows: HeldOut[Any], usual_prior: Prior = None) -> "Plan":
        given = given_prior(config, rows.task)
        options = config.part(
            FitOptions, class_counts=rows.class_counts, target_prior=usual_prior if given is None else given
        ).for_task(rows.task)
        return cls(options, config.part(Levels), config.part(Scoring), _unlabelled(config, rows.task))

    def defaulting_to_mix_of(self, held_out: Predictions) -> "Plan":
        """For calibration rows that are not like the held-out ones. Tags keep their own rates."""
        if self.options.target_prior is not None or (held_out.task.multi_label and held_out.task.classes > 1):
            return self
        prior, unobserved = calibration_prior(held_out.scores, self.options.class_counts, as_seen=False)
        prior = prior.masked_fill(unused_classes(held_out.scores, unobserved, self.options.class_counts), 0)
        return replace(self, options=replace(self.options, target_prior=prior), prior_source="held-out")

    def deployed(self, classifier: Classifier | None, batching: Batching) -> Tensor | None:
        images = self.unlabelled
        return None if classifier is None or images is None else forward_pass(classifier, images, batching).values


def _unlabelled(config: FitSettings, task: Task) -> Split | None:
    if config.unlabelled is None:
        return None
    conflicts = {
        "with --target-prior": config.target_prior is not None,
        "without --model": config.model is None,
        "with a multi-label model": task.multi_label,
        f"with --method {config.method}, whose class bias would read as a shift": not METHODS[config.method].has_bias,
    }
    for conflict in filter(conflicts.get, conflicts):
        raise InputError(f"--unlabelled cannot be used {conflict}. Change one of the two.")
    source = DataSource(config.unlabelled, streaming=getattr(config, "streaming", False))
    return unlabelled_split(source, config.image_column)


def _divided(held_out: HeldOut[Predictions], seed: int) -> HeldOut[Predictions]:
    if held_out.calibration is not None:
        return held_out
    rows = held_out.scored
    if rows.labels.ndim == 1:  # so that the halves do not depend on the order of the class folders
        rows = rows.take(rows.labels.argsort(stable=True))
    assert rows.groups is not None
    return halved(replace(held_out, scored=rows), rows.labels, seed, rows.groups)


def fit_and_score(
    classifier: Classifier | None,
    held_out: HeldOut[Predictions],
    plan: Plan,
    deployed: Tensor | None,
    doubts: list[str],
) -> tuple[Calibration, Report]:
    """`deployed` is raw logits on unlabelled images. Without calibration rows, the scored ones are cross-fitted."""
    held_out = held_out.map(lambda part: part.to(this_process().device))
    rows, options, crossed = held_out.parts[0], plan.options, held_out.calibration is None
    with collected_warnings() as fit_doubts:
        own, weights = fit_with_weights(rows, replace(options, target_prior=None))
    calibration = own
    if options.target_prior is not None:
        calibration = own.with_prior(options.target_prior, source=plan.prior_source)
    if deployed is not None:
        options = replace(options, target_prior=estimate_prior(calibration, deployed.to(rows.logits.device)))
        calibration = own.with_prior(options.target_prior, source="estimated")
    with collected_warnings() as limits:
        if crossed or rows.scores.rows > 1:
            unseen = cross_fitted(rows, options, None if crossed else weights)
            calibration = calibration.with_rules(*fit_rules(calibration, unseen, rows, plan.levels))
    logits, rules = unseen if crossed else calibration(held_out.scored.logits), calibration.rules
    if crossed:
        rules = rules_without_each_row(calibration, unseen, rows, plan.levels)

    def by_method(method: str) -> Tensor:
        other = replace(options, method=method)
        with collected_warnings():  # it is only shown for comparison
            return cross_fitted(rows, other) if crossed else fit(rows, other)(held_out.scored.logits)

    methods = usable_methods(bool(rows.task.multi_label), options.class_counts is not None)
    others = ((method, logits if method == options.method else by_method(method)) for method in methods)
    assert own.prior is not None
    report = compared(classifier, held_out, Fitted(calibration, own.prior, logits, rules, others), plan.scoring)
    return calibration, report.warning(doubts + fit_doubts).noting(*limits)


def write_results(
    folder: Path,
    classifier: Classifier | None,
    held_out: HeldOut[Predictions],
    calibration: Calibration,
    report: Report,
    card: Card,
) -> Report:
    write_predictions(folder / FILE_NAME, held_out)
    if classifier is None:
        calibration.save(folder)
    else:
        written = export(classifier, calibration, folder / "model", with_results(card, report))
        report = report.noting(written.describe(), export=written.placement)
    write_report(report, folder)
    return report


def pushed(report: Report, destination: "Destination | None", output: Path) -> Report:
    if destination is None:
        return report
    model = output / "model"
    with collected_warnings() as said:
        url = destination.push(model, f"The export in {model} is whole. Retry with: {destination.retry_command(model)}")
    return report.noting(f"Pushed to {url}", *said)
