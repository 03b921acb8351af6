"""However a class is ruled out, the other classes keep their answers."""

import pytest
import torch
from support.data import entangled_logits, long_tailed_logits
from torch.testing import assert_close

import cda_plugin as cda

MILD = [-999, -1e4, torch.finfo(torch.float16).min]


def masks_for(logits, labels):
    masks = torch.rand(logits.shape) < 0.2
    return masks & (labels == 0) if labels.ndim == 2 else masks.scatter(1, labels[:, None], False)


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("mask", MILD)
def test_a_mask_that_the_fit_never_saw_acts_as_minus_infinity(mask, multi_label):
    logits, labels, _ = entangled_logits(1500, multi_label=multi_label)
    calibration, masks = cda.fit_calibration(logits, labels, multi_label=multi_label), masks_for(logits, labels)
    assert calibration.mixing is not None
    expected = calibration.probabilities(logits.masked_fill(masks, -torch.inf))
    assert_close(calibration.probabilities(logits.masked_fill(masks, mask)), expected)
    assert_close(calibration.probabilities(logits + mask * masks), expected)


@pytest.mark.parametrize(("method", "multi_label"), [("auto", False), ("auto", True), ("vector", False)])
@pytest.mark.parametrize("mask", MILD)
def test_a_fit_on_masked_rows_is_that_with_minus_infinity(mask, method, multi_label):
    logits, labels, _ = entangled_logits(1500, multi_label=multi_label)
    masks = masks_for(logits, labels)
    labels[:100] = -100
    found, expected = (
        cda.fit_calibration(logits.masked_fill(masks, each), labels, None, method, multi_label=multi_label)(logits)
        for each in (mask, -torch.inf)
    )
    assert_close(found, expected)


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_row_whose_own_label_is_mildly_masked_is_an_outlier(multi_label):
    logits, labels, _ = entangled_logits(1500, multi_label=multi_label)
    clean = cda.fit_calibration(logits, labels, method="per-class", multi_label=multi_label)
    spoilt, row = logits.clone(), int(labels.sum(1).argmax()) if multi_label else 0
    spoilt[row, labels[row].argmax() if multi_label else labels[row]] = -1e4
    with pytest.warns(cda.CalibrationWarning, match="1 of the 1,500"):
        found = cda.fit_calibration(spoilt, labels, method="per-class", multi_label=multi_label)
    assert (found.probabilities(logits) - clean.probabilities(logits)).abs().mean() < 0.01


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_graph_made_on_unmasked_logits_still_knows_masks():
    calibration, logits = cda.Calibration(torch.rand(4) + 1, mixing=torch.randn(4, 4)), torch.randn(5, 4)
    masked = logits.index_fill(1, torch.tensor(2), -1e4)
    for graph in (torch.jit.trace(calibration, logits), torch.export.export(calibration, (logits,)).module()):
        assert_close(graph(masked), calibration(masked))


def test_logits_on_a_large_scale_are_not_masks():
    logits, labels, _ = long_tailed_logits()
    logits = logits - logits.amax(1).quantile(0.1)  # so that some rows' largest logit is near 0
    usual, large = (cda.fit_calibration(scale * logits, labels, method="ts") for scale in (1, 500))
    assert_close(large.temperature, 500 * usual.temperature, rtol=1e-3, atol=0)
    calibration = cda.Calibration([500.0, 1000.0, 1000.0])
    assert calibration([[1500.0, 0, -1500], [-19000, -20000, -21000]]).tolist() == [[3, 0, -1.5], [2, 0, -1]]
