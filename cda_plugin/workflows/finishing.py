"""How every calibration ends: fit, score, export, report and push."""

import shlex
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .. import metrics
from ..calibration import Calibration, estimate_prior, fit_calibration
from ..calibration.fit import check_options
from ..calibration.map import FILE_NAME
from ..calibration.methods import usable_methods
from ..calibration.priors import Prior
from ..calibration.shift import METHODS_WITHOUT_BIAS
from ..checks import checked_scores
from ..data import predictions as predictions_file
from ..data.class_values import read_class_values
from ..data.cuts import divide
from ..data.examples import Examples
from ..data.predictions import Predictions, Rows
from ..data.sources import open_dataset, split_for
from ..errors import CalibrationWarning, InputError
from ..files import staged_folder
from ..models.card import describe_placement, describe_prior
from ..models.hub import Destination
from ..models.loading import Credit
from ..report.card import write_card
from ..report.page import write_report
from ..report.results import Report
from .config import FitSettings
from .process import this_process
from .scoring import class_names_for, facts_of, summary_options, view_of
from .source import Source


def checked_destination(config: FitSettings) -> Destination | None:
    if config.push_to_hub is None:
        return None
    return Destination(config.push_to_hub, not config.public, config.revision, config.create_pr).checked()


def halves(origin: str, seed: int) -> dict[str, str]:
    """How a report describes the two parts of a divided split."""
    return {
        "calibration": f"half of {origin}, divided by class with seed {seed}",
        "scored": f"the other half of {origin}",
    }


@dataclass(frozen=True)
class Finish:
    """The last steps of a run, whose settings are all checked when it is made, before the slow part."""

    config: FitSettings
    source: Source
    destination: Destination | None
    prior: Prior
    unlabelled: Examples | None

    @classmethod
    def checked(cls, config: FitSettings, source: Source, destination: Destination | None) -> "Finish":
        prior: Prior = config.target_prior
        if prior is not None:
            codec, uniform = source.codec, prior.lower() == "uniform"
            prior = (
                "uniform" if uniform else read_class_values(prior, codec.classes, codec.names, "target_prior")
            )
        check_options(
            source.codec.classes, source.multi_label, source.class_counts, config.method, prior, config.gamma
        )
        return cls(config, source, destination, prior, _open_unlabelled(config, source))

    def run(
        self, predictions: Predictions, credit: Credit | None = None, beside: tuple[str, ...] = ()
    ) -> Report | None:
        """Write the output, which may already hold the files `beside`. Only the main process reports."""
        subject = self.source.subject
        unlabelled = subject.logits(self.unlabelled)[0] if subject and self.unlabelled is not None else None
        if not this_process().is_main_process:
            return None
        predictions = self._divided(predictions)
        calibration, report = self._fit_and_score(predictions, unlabelled)
        with staged_folder(self.config.output, beside, last="report.json") as folder:
            predictions.save(folder / predictions_file.FILE_NAME)
            if subject is None:
                calibration.save(folder / FILE_NAME)
            else:
                self._export(folder / "model", calibration, report, credit)
            write_report(report, folder)
        if self.destination is not None:
            model = self.config.output / "model"
            command = [
                "hf",
                "upload",
                self.destination.repo_id,
                str(model),
                *["--private"] * self.destination.private,
            ]
            command += ["--revision", self.config.revision] if self.config.revision else []
            command += ["--create-pr"] * self.config.create_pr
            url = self.destination.push(
                model, f"The export in {model} is whole. Retry with: {shlex.join(command)}"
            )
            report.facts["notes"].append(f"Pushed to {url}")
        return report

    def _divided(self, predictions: Predictions) -> Predictions:
        if predictions.calibration is not None:
            return predictions
        rows, origin = predictions.scored, self.source.origins["scored"]
        fitted, scored = divide(
            rows.labels.squeeze(1) if rows.labels.ndim == 2 else rows.labels, 0.5, self.config.seed
        )
        if not len(scored):
            raise InputError(
                f"There is one row in {origin}, too few to fit on some and score on others. Add rows."
            )
        self.source.origins |= halves(origin, self.config.seed)
        return replace(predictions, calibration=rows.take(fitted), scored=rows.take(scored))

    def _fit(self, rows: Rows, method: str, prior: Prior) -> Calibration:
        subject = self.source.subject
        # The logits of a model that was calibrated before have been centred once already.
        center = subject is None or subject.wrapper.calibration is None
        counts, multi_label = self.source.class_counts, self.source.multi_label
        return fit_calibration(
            *rows, counts, method, prior, multi_label, gamma=self.config.gamma, center=center
        )

    def _fit_and_score(
        self, predictions: Predictions, unlabelled: Tensor | None
    ) -> tuple[Calibration, Report]:
        assert predictions.calibration is not None
        config, source, prior = self.config, self.source, self.prior
        device = this_process().device
        fitted, (before, labels) = (
            Rows(rows.logits.to(device), rows.labels.to(device))
            for rows in (predictions.calibration, predictions.scored)
        )
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", CalibrationWarning)
            calibration = self._fit(fitted, config.method, prior)
        if unlabelled is not None:
            prior = estimate_prior(calibration, unlabelled.to(device))
            calibration = calibration.with_prior(prior, source="estimated")
        after, options = calibration(before), summary_options(source, config)
        comparison = metrics.compare(
            before_logits=before, after_logits=after, labels=labels, seed=config.seed, **options
        )
        views = [
            view_of("Before", before, labels, comparison.before, source, config.n_bins),
            view_of("After", after, labels, comparison.after, source, config.n_bins),
        ]
        methods = {}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", CalibrationWarning)
            for method in usable_methods(source.multi_label, source.class_counts is not None):
                logits = after if method == config.method else self._fit(fitted, method, prior)(before)
                methods[method] = metrics.summary(logits=logits, labels=labels, **options)
        facts = self._facts(calibration, fitted, Rows(before, labels), after)
        facts["notes"] += [
            str(warning.message) for warning in caught if warning.category is CalibrationWarning
        ]
        names = class_names_for(source)
        return calibration, Report(facts, views, source.class_counts, names, comparison.difference, methods)

    def _facts(self, calibration: Calibration, fitted: Rows, scored: Rows, after: Tensor) -> dict[str, Any]:
        scores = checked_scores(scored.logits, None, scored.labels)
        rows = {"calibration": checked_scores(fitted.logits, None, fitted.labels).rows, "scored": scores.rows}
        if scores.multi_label:
            differs, what = (
                ((scored.logits >= 0) != (after >= 0)).any(1),
                "changed their labels at a threshold of 0.5",
            )
        else:
            differs, what = scored.logits.argmax(1) != after.argmax(1), "changed class"
        changed = int(torch.sum(differs if scores.kept is None else differs[scores.kept]))
        facts = facts_of(self.source, rows, self.config)
        facts["notes"] += [
            f"The method is {calibration.method}. "
            f"The probabilities are meant for {describe_prior(calibration)}.",
            f"{changed:,} of {scores.rows:,} predictions ({changed / scores.rows:.1%}) {what}.",
        ]
        prior = {"source": calibration.prior_source, "shares": calibration.to_dict()["prior"]}
        return facts | {"method": calibration.method, "prior": prior, "changed_predictions": changed}

    def _export(self, folder: Path, calibration: Calibration, report: Report, credit: Credit | None) -> None:
        assert self.source.subject is not None
        wrapper = self.source.subject.wrapper.attach(calibration)
        wrapper.label_names, wrapper.image_processor = (
            self.source.codec.names,
            self.source.subject.adapter.image_processor,
        )
        folder.mkdir()
        export = wrapper.write(folder)
        repo_id = self.destination.repo_id if self.destination else None
        write_card(report, export, calibration, credit or wrapper.credit(), repo_id)
        report.facts["export"] = export.placement
        report.facts["notes"].append(describe_placement(export))


def _open_unlabelled(config: FitSettings, source: Source) -> Examples | None:
    if config.unlabelled is None:
        return None
    conflicts = {
        "with --target-prior": config.target_prior is not None,
        "without --model": source.subject is None,
        "with a multi-label model": source.multi_label,
        f"with --method {config.method}, whose class bias would read as a shift": config.method
        in METHODS_WITHOUT_BIAS,
    }
    for conflict, found in conflicts.items():
        if found:
            raise InputError(f"--unlabelled cannot be used {conflict}. Change one of the two.")
    splits = open_dataset(config.unlabelled, streaming=getattr(config, "streaming", False))
    name = (
        next(iter(splits))
        if len(splits) == 1
        else split_for("unlabelled", splits) or split_for("test", splits)
    )
    if name is None:
        raise InputError(
            f"{config.unlabelled} has the splits {', '.join(splits)}. Name one 'unlabelled' or 'test'."
        )
    column = config.image_column if config.image_column in (splits[name].features or ()) else None
    return Examples.of(splits[name], name, column, labelled=False)
