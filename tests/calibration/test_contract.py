"""What every method promises."""

import math

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from support.data import long_tailed_logits
from torch.testing import assert_close

import cda_plugin as cda
from cda_plugin.calibration.methods import METHODS

pytestmark = pytest.mark.filterwarnings("ignore::cda_plugin.CalibrationWarning")


@pytest.fixture(params=[*METHODS, "cda-ts with gamma fitted"])
def method(request):
    return request.param


@pytest.fixture
def fit(method):
    options = {"method": method.split()[0], "gamma": "fit" if " " in method else 0.1}
    return lambda *arguments, **more: cda.fit_calibration(*arguments, **options, **more)


def same(actual, expected, tolerance=2e-4):
    assert_close(actual, expected, atol=tolerance, rtol=0, check_dtype=False)


def test_offsets_change_nothing(fit):
    logits, labels, counts = long_tailed_logits()
    expected = fit(logits, labels, counts).probabilities(logits)
    for moved in (logits - 15, logits.log_softmax(1)):
        same(fit(moved, labels, counts).probabilities(moved), expected)


def test_permuted_classes_give_the_permuted_result(fit):
    logits, labels, counts = long_tailed_logits()
    order = torch.randperm(8)
    permuted = fit(logits[:, order], order.argsort()[labels], counts[order])
    same(permuted.probabilities(logits[:, order]), fit(logits, labels, counts).probabilities(logits)[:, order])


def test_it_is_deterministic_and_survives_saving(fit, tmp_path):
    logits, labels, counts = long_tailed_logits()
    untouched = logits.clone()
    fit(logits, labels, counts).save(tmp_path / "calibration.json")
    loaded, again = cda.Calibration.load(tmp_path), fit(logits, labels, counts)
    assert_close(loaded.state_dict(), again.state_dict(), atol=0, rtol=0)
    assert torch.equal(logits, untouched)
    centred = logits - logits.mean(1, keepdim=True)
    mixed = 0 if loaded.mixing is None else centred @ loaded.mixing.T
    same(loaded(logits), centred / loaded.temperature + mixed + loaded.bias)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions_give_the_float32_result(fit, dtype):
    logits, labels, counts = long_tailed_logits()
    logits = logits.to(dtype)
    with torch.autocast("cpu"):
        actual = fit(logits, labels, counts).probabilities(logits)
    same(actual, fit(logits.float(), labels, counts).probabilities(logits.float()), 1e-3)


def test_memory_maps_lists_and_ignored_rows(fit, tmp_path):
    logits, labels, counts = long_tailed_logits()
    expected = fit(logits[9:], labels[9:], counts).probabilities(logits)
    labels[:5], labels[5:9] = -100, -1
    np.save(tmp_path / "logits.npy", logits)
    mapped = np.load(tmp_path / "logits.npy", mmap_mode="r")
    same(fit(mapped, labels.tolist(), counts.tolist()).probabilities(mapped), expected)


def test_target_prior_equals_re_aiming_afterwards(fit):
    logits, labels, counts = long_tailed_logits()
    plain, shares = fit(logits, labels, counts), counts / counts.sum()
    reweighted = plain.probabilities(logits) * shares / plain.prior
    expected = reweighted / reweighted.sum(1, keepdim=True)
    same(fit(logits, labels, counts, target_prior=counts).probabilities(logits), expected)
    same(plain.with_prior("uniform").with_prior(shares).probabilities(logits), expected)


@pytest.mark.parametrize("mask", [-torch.inf, -1e9, torch.finfo().min])
def test_masked_classes_stay_at_zero(fit, mask):
    logits, labels, counts = long_tailed_logits()
    masked = (torch.rand(logits.shape) < 0.1).scatter(1, labels[:, None], False)
    logits[masked] = mask
    probs = fit(logits, labels, counts).probabilities(logits)
    assert (probs[masked] == 0).all()
    assert cda.metrics.nll(probs=probs, labels=labels) < cda.metrics.nll(logits=logits, labels=labels)


@pytest.mark.parametrize(
    ("logits", "labels", "counts"),
    [
        ([[1, 0], [1, 0]], [1, 1], [50, 50]),
        ([[1, 0], [1, 0]], [0, 0], [5, 0]),
        ([[3, 1, 0]], [1], [9, 0, 1]),
        ([[0, 0, 0]] * 6, [0, 1, 2, 0, 0, 0], [50, 50, 50]),
        ([[1e4, -1e4], [-1e4, 1e4], [1e4, 0]], [0, 1, 1], [1e9, 1]),
        ([[1e-6, 0], [0, 1e-6], [1e-6, 0]], [0, 1, 1], [0.9, 0.1]),
        ([[1, 0, -math.inf], [0, 1, -math.inf], [2, 0, -math.inf]], [0, 1, 1], [3, 2, 1]),
    ],
)
def test_degenerate_input_gives_a_finite_map(fit, logits, labels, counts):
    logits = torch.tensor(logits).float()
    calibration = fit(logits, labels, counts, target_prior="uniform")
    assert (calibration.temperature > 0).all()
    same(calibration.probabilities(logits).sum(1), torch.ones(len(labels)))


@given(
    seed=st.integers(0, 9999),
    rows=st.sampled_from([1, 2, 5, 20, 200]),
    classes=st.sampled_from([1, 2, 3, 40]),
    scale=st.sampled_from([0, 1e-4, 1, 20, 1e4]),
    skill=st.sampled_from([-2, 0, 2, 9]),
    multi_label=st.booleans(),
)
def test_any_input_gives_a_finite_map(fit, method, seed, rows, classes, scale, skill, multi_label):
    torch.manual_seed(seed)
    ids, multi_label = torch.randint(classes, [rows]), multi_label or classes == 1
    assume(not (multi_label and method == "logit-adjust"))
    hot = torch.rand(rows, classes) < torch.rand(classes) ** 3 if multi_label else torch.eye(classes)[ids]
    logits = scale * (torch.randn(rows, classes) + skill * hot + 3 * torch.randn(classes))
    counts = torch.randint(1000, [classes]) * (torch.rand(classes) < 0.8) + torch.eye(classes)[0]
    calibration = fit(logits, hot if multi_label else ids, counts, multi_label=multi_label)
    assert calibration(logits).isfinite().all()


def test_unlabelled_entries_neither_pull_nor_count(fit, method):
    if not METHODS[method.split()[0]].serves_sigmoids:
        pytest.skip("it needs a softmax")
    logits = 3 * torch.randn(3000, 4)
    hot, blank = torch.bernoulli((logits / 2).sigmoid()), torch.rand(3000, 4) < 0.5
    fits = [
        fit(logits.masked_fill(blank, noise), hot.masked_fill(blank, mark), [9, 9, 9, 9], multi_label=True)
        for noise, mark in ((9, -100), (-9, torch.nan))
    ]
    same(fits[0](logits), fits[1](logits))
    assert (fits[0].probabilities(logits) - (logits / 2).sigmoid()).abs().mean() < 0.025
    same(fits[0].prior, torch.full([4], 0.5), 0.04)


def test_a_known_map_is_recovered(fit, method):
    counts = torch.tensor([400.0, 200, 90, 40, 12])
    temperature, bias = {
        "ts": (torch.tensor(2.0), 0),
        "cda-ts": (2 + 0.1 * counts / 400, 0),
        "cda-ts with gamma fitted": (1.5 + counts / 400, 0),
        "logit-adjust": (torch.tensor(2.0), -counts.log()),
        "bcts": (torch.tensor(2.0), torch.tensor([0.5, -1, 0, 1, -0.3])),
    }.get(method, (torch.tensor([2.0, 1.2, 3, 1.6, 2.4]), torch.tensor([0.5, -1, 0, 1, -0.3])))
    logits = 3 * torch.randn(60_000, 5) - (2 * bias if method == "logit-adjust" else 0)
    truth = ((logits - logits.mean(1, keepdim=True)) / temperature + bias).softmax(1)
    fitted = fit(logits, torch.multinomial(truth, 1)[:, 0], counts).probabilities(logits)
    assert (truth * (truth / fitted).log()).sum(1).mean() < 4e-4
