import json

import timm
import torch
from PIL import Image
from sklearn.datasets import load_digits
from support.commands import python


def test_heavy_libraries_load_only_when_needed():
    script = """
import sys
from cda_plugin.cli import app
app(["calibrate", "--help"], standalone_mode=False)
assert "torch" not in sys.modules
import cda_plugin as cda
cda.fit_calibration, cda.metrics.ece, cda.CDATemperatureWrapper, cda.CDALabelSmoothingLoss, cda.TrainerMetrics
print(sorted({"timm", "transformers", "datasets", "evaluate", "accelerate", "matplotlib"} & set(sys.modules)))
"""
    assert python("-c", script).endswith("[]\n")


def test_the_demo_runs_offline_and_exports_a_model_that_reads_digits(tmp_path):
    table = python("-m", "cda_plugin", "demo", "--output", tmp_path / "demo", HF_HUB_OFFLINE="1")
    report = json.loads((tmp_path / "demo/report.json").read_text())
    assert report["after"]["accuracy"] > max(0.8, report["before"]["accuracy"] + 0.1)
    assert f"{report['after']['accuracy']:.2%}" in table
    model = timm.create_model(f"local-dir:{tmp_path}/demo/model", pretrained=True).eval()
    transform, digits = (timm.data.create_transform(**timm.data.resolve_model_data_config(model)), load_digits())
    images = [Image.fromarray((image * 255 / 16).astype("uint8")).convert("RGB") for image in digits.images[900:]]
    assert (model(torch.stack(list(map(transform, images)))).argmax(1).numpy() == digits.target[900:]).mean() > 0.8
