"""How figures are written, above all the tiny ones that thousands of classes give."""

import math

import pytest

from cda_plugin.metrics import Interval
from cda_plugin.report.lines import lines
from cda_plugin.report.results import Report, View
from cda_plugin.report.verdict import _moved


def worded(name, before, after, doubt=0.0, perfect=None):
    """The line of a report in which one metric moved, and its sentence."""
    views = [
        View(title, {name: Interval(value, value, value)}, {name: perfect}, None, {})
        for title, value in {"Before": before, "After": after}.items()
    ]
    drop = Interval(before - after, before - after - doubt, before - after + doubt)
    report = Report({"multi_label": True}, views, None, [], {}, [], {}, {}, {name: drop})
    (line,) = lines(report)
    return line, _moved(report, "It", line)


@pytest.mark.parametrize(
    ("name", "before", "after", "sentence", "change"),
    [
        ("ece", 0.4422, 0.0174, "It fell from 44.2% to 1.7%.", "-42.48 points"),
        ("ece", 0.0006, 0.000031, "It fell from 0.0600% to 0.0031%.", "-0.0569 points"),
        ("accuracy", 0.99512, 0.99514, "It rose from 99.5120% to 99.5140%.", "+0.0020 points"),
        ("accuracy", 0, 0.5, "It rose from 0.00% to 50.00%.", "+50.00 points"),
        ("tace", 0.000084, 0.000079, "It fell from 0.000084 to 0.000079.", "-0.0000050"),
        ("nll", 6.7981, 2.4012, "It fell from 6.798 to 2.401.", "-4.397"),
        ("nll", math.inf, 2.4012, "It fell from inf to 2.401.", "-inf"),
    ],
)
def test_a_change_beyond_luck_shows_in_the_digits(name, before, after, sentence, change):
    line, found = worded(name, before, after)
    assert (found, line.change[0]) == (sentence, change)


def test_a_tiny_error_can_be_told_from_a_perfect_models():
    line, _ = worded("ece", 0.0275, 0.00009, perfect=0.00004)
    assert (line.values[1][0], line.if_calibrated) == ("0.0090%", "0.0040%")


@pytest.mark.parametrize(("after", "verdict"), [(0.2827 - 3e-9, "unchanged"), (0.2827 - 2e-5, "uncertain")])
def test_rounding_is_no_change_and_no_zero_has_a_minus(after, verdict):
    line, _ = worded("mean_average_precision", 0.2827, after, doubt=1e-3)
    assert (line.verdict, line.change) == (verdict, ("+0.0000", "-0.0010 to +0.0010"))
