"""Other libraries' calibrators. Each is fitted to (logits, labels), and maps logits to probabilities."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

Predict = Callable[[Tensor], Tensor]


def probmetrics(method: str, logits: Tensor, labels: Tensor) -> Predict:
    from probmetrics.calibrators import get_calibrator
    from probmetrics.distributions import CategoricalLogits

    calibrator = get_calibrator(method, svs_print_init_info=False, sms_print_init_info=False)
    calibrator.fit_torch(CategoricalLogits(logits), labels)
    return lambda rows: calibrator.predict_proba_torch(CategoricalLogits(rows)).get_probs()


def given_scores(classes: int, method: str) -> Any:
    """A fitted scikit-learn classifier whose `method` returns its input."""
    from sklearn.base import BaseEstimator, ClassifierMixin

    class Given(ClassifierMixin, BaseEstimator):
        classes_, n_features_in_ = np.arange(classes), classes

        def fit(self, *_: object) -> "Given":
            return self

        def __sklearn_is_fitted__(self) -> bool:
            return True

        def predict(self, rows: np.ndarray) -> np.ndarray:
            return rows.argmax(1)

    def unchanged(_: Given, rows: np.ndarray) -> np.ndarray:
        return rows

    unchanged.__name__ = method  # scikit-learn reads it
    setattr(Given, method, unchanged)
    return Given()


def scikit_learn(method: str, logits: Tensor, labels: Tensor) -> Predict:
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.frozen import FrozenEstimator

    model = FrozenEstimator(given_scores(logits.shape[1], "decision_function"))
    every_row = [(np.arange(len(labels)),) * 2]  # the model is frozen, so there is nothing to cross-validate
    calibrator = CalibratedClassifierCV(model, method=method, cv=every_row)
    calibrator.fit(logits.cpu().numpy(), labels.cpu().numpy())
    return lambda rows: torch.from_numpy(calibrator.predict_proba(rows.cpu().numpy()))


def netcal(method: str, logits: Tensor, labels: Tensor) -> Predict:
    from netcal import scaling

    calibrator = getattr(scaling, method)()
    calibrator.fit(logits.double().softmax(1).numpy(), labels.numpy())
    return lambda rows: torch.from_numpy(calibrator.transform(rows.double().softmax(1).numpy()))


PEERS: dict[str, Callable[[Tensor, Tensor], Predict]] = {
    "probmetrics temperature": partial(probmetrics, "temp-scaling"),
    "probmetrics svs": partial(probmetrics, "svs"),
    "probmetrics sms": partial(probmetrics, "sms"),
    "scikit-learn temperature": partial(scikit_learn, "temperature"),
    "scikit-learn sigmoid": partial(scikit_learn, "sigmoid"),
    "netcal temperature": partial(netcal, "TemperatureScaling"),
    "netcal logistic": partial(netcal, "LogisticCalibration"),
}
