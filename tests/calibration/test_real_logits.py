"""Published reference values, on the logits in CDA_TEST_DATA."""

import json

import numpy as np
import pytest

import cda_plugin as cda


def load(shared_data, file):
    return dict(np.load(shared_data / "logits" / file)), json.loads((shared_data / "logits/expected.json").read_text())[
        file
    ]


@pytest.mark.parametrize("model", ["cnn", "probe"])
def test_single_label_values(shared_data, model):
    data, expected = load(shared_data, f"cifar100-lt-100-{model}.npz")
    rows = data["logits"], data["labels"], data["class_counts"]
    maps = {
        "raw": lambda logits: logits,
        "ts": cda.fit_calibration(*rows, "ts"),
        "cda-ts": cda.fit_calibration(*rows, "cda-ts"),
        "cda-ts center=False": cda.fit_calibration(*rows, "cda-ts", center=False),
    }
    assert maps["ts"].temperature[0].item() == pytest.approx(expected["temperature"], abs=1e-5)
    for name, calibrate in maps.items():
        for key, value in expected[name].items():
            metric, _, n_bins = key.partition(" n_bins=")
            options = {"n_bins": int(n_bins)} if n_bins else {}
            actual = getattr(cda.metrics, metric)(logits=calibrate(rows[0]), labels=rows[1], **options)
            assert actual == pytest.approx(value, abs=1e-5), (name, key)


@pytest.mark.parametrize(("head", "target"), [("asl", 9.81), ("bce", 9.54)])
def test_multi_label_values(shared_data, head, target):
    data, expected = load(shared_data, f"corel5k-{head}.npz")
    summary = cda.metrics.summary(logits=data["test_logits"], labels=data["test_labels"])
    for key, value in expected["test"].items():
        assert summary["mean_average_precision" if key == "map" else key.replace(" ", "_")] == pytest.approx(
            value, abs=1e-5
        )
    calibration = cda.fit_calibration(data["val_logits"], data["val_labels"], data["class_counts"], multi_label=True)
    assert cda.metrics.nll(logits=calibration(data["test_logits"]), labels=data["test_labels"]) <= target
