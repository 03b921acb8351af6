"""The README's figure, and the numbers of its caption: python recipes/benchmarks/figure.py DATA PNG"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from common import print_table

from cda_plugin.report.charts import frequency_chart
from cda_plugin.report.picture import as_png
from cda_plugin.workflows import CalibrateConfig, calibrate

if __name__ == "__main__":
    data, picture = map(Path, sys.argv[1:])
    with tempfile.TemporaryDirectory() as scratch:
        report = calibrate(CalibrateConfig(predictions=data / "logits/cifar100-lt-100-cnn.npz", output=scratch))
    charts = [frequency_chart(report, view) for view in report.views]
    trends = [replace(chart, marks=[each for each in chart.marks if each.kind != "dots"]) for chart in charts]
    picture.write_bytes(as_png(trends))
    names = ["accuracy", "ece", "accuracy_few", "accuracy_many"]
    rows = ([view.title, *(f"{view.summary[name]:.1%}" for name in names)] for view in report.views)
    print_table("The CNN", ["", *names], rows)
