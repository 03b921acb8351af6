"""The matrix that `auto` adds."""

import pytest
import safetensors.torch
import torch
from support.data import calibrated_logits, entangled_logits
from support.memory import allocations
from support.models import palette, palette_model, palette_processor, stock_probabilities
from torch.testing import assert_close

import cda_plugin as cda

pytestmark = pytest.mark.filterwarnings("ignore::cda_plugin.CalibrationWarning")


@pytest.fixture(scope="module")
def fitted():
    logits, labels, _ = entangled_logits(1500)
    calibration = cda.fit_calibration(logits, labels)
    assert calibration.mixing is not None
    return logits, labels, calibration


@pytest.mark.parametrize(
    ("classes", "rows", "multi_label"), [(4, 1500, False), (12, 1500, False), (50, 4000, False), (12, 1500, True)]
)
def test_it_recovers_most_of_what_no_per_class_map_can(classes, rows, multi_label):
    logits, labels, _ = entangled_logits(rows, classes, 0, multi_label)
    test_logits, test_labels, truth = entangled_logits(6000, classes, 1, multi_label)
    ours, per_class = (
        cda.metrics.nll(
            logits=cda.fit_calibration(logits, labels, None, method, None, multi_label)(test_logits), labels=test_labels
        )
        - cda.metrics.nll(logits=truth, labels=test_labels)
        for method in ("auto", "per-class")
    )
    assert ours < 0.5 * per_class


def test_equal_lengths_help_where_few_rows_blur_each_classs_mean(monkeypatch):
    from common import related_logits

    (logits, labels, _), (test_logits, test_labels, _) = (related_logits(n, 50, n, rank=40) for n in (500, 5000))

    def nll():
        return cda.metrics.nll(logits=cda.fit_calibration(logits, labels)(test_logits), labels=test_labels)

    evened = nll()
    monkeypatch.setattr("cda_plugin.calibration.mixing.matrix.EVENED", 0)
    assert evened < 0.995 * nll()


def test_many_classes_are_mixed_within_the_rank_of_their_logits():
    from common import related_logits

    (logits, labels, counts), (test_logits, test_labels, _) = (related_logits(4000, 500, seed, 64) for seed in (0, 1))
    ours, per_class = (
        cda.metrics.nll(logits=cda.fit_calibration(logits, labels, counts, method)(test_logits), labels=test_labels)
        for method in ("auto", "per-class")
    )
    assert ours < 0.7 * per_class


@pytest.mark.parametrize(("rows", "classes"), [(150, 2), (150, 10), (40, 40), (400, 100)])
def test_it_is_left_out_where_it_has_nothing_to_find(rows, classes):
    fits = [cda.fit_calibration(*calibrated_logits(rows, classes, seed=seed)) for seed in range(10)]
    assert sum(calibration.mixing is not None for calibration in fits) <= 1


def test_singleton_classes_leak_no_label():
    logits, labels, _ = entangled_logits(4000, 50)
    few = torch.cat([(labels == each).nonzero()[: 40 if each < 10 else 1, 0] for each in range(50)])
    test_logits, test_labels, _ = entangled_logits(4000, 50, seed=1)
    ours, per_class = (
        cda.metrics.nll(
            logits=cda.fit_calibration(logits[few], labels[few], None, method, "uniform")(test_logits),
            labels=test_labels,
        )
        for method in ("auto", "per-class")
    )
    assert ours < 1.005 * per_class


def test_the_attributes_are_the_whole_map_and_the_temperature_is_the_per_class_maps(fitted):
    logits, labels, calibration = fitted
    centred = logits - logits.mean(1, keepdim=True)
    by_hand = centred / calibration.temperature + centred @ calibration.mixing.T + calibration.bias
    assert_close(calibration(logits + 7), by_hand, atol=1e-4, rtol=0)
    assert torch.equal(calibration.temperature, cda.fit_calibration(logits, labels, method="per-class").temperature)
    assert torch.equal(calibration.mixing, cda.fit_calibration(logits, labels).mixing)


def test_renumbered_classes_give_the_same_answers(fitted):
    logits, labels, calibration = fitted
    order = torch.randperm(12)
    renumbered = cda.fit_calibration(logits[:, order], order.argsort()[labels])
    assert_close(
        renumbered.probabilities(logits[:, order]), calibration.probabilities(logits)[:, order], atol=2e-3, rtol=0
    )


def test_a_masked_logit_reaches_no_other_class(fitted):
    logits, labels, calibration = fitted
    masked = (torch.rand(logits.shape) < 0.05).scatter(1, labels[:, None], False)
    first, second = (calibration.probabilities(logits.masked_fill(masked, mask)) for mask in (-torch.inf, -1e9))
    assert torch.equal(first, second)
    assert (first[masked] == 0).all()
    refitted = cda.fit_calibration(logits.masked_fill(masked, -torch.inf), labels)
    assert refitted.mixing is not None
    assert cda.metrics.nll(logits=refitted(logits), labels=labels) < 1.05 * cda.metrics.nll(
        logits=calibration(logits), labels=labels
    )


def test_priors_move_and_are_estimated_through_it(fitted):
    calibration, shares = fitted[2], torch.logspace(0, -1.5, 12)
    logits, labels, truth = entangled_logits(20_000, seed=2)
    kept = torch.rand(20_000) < shares[labels]
    estimated = cda.estimate_prior(calibration, logits[kept])
    assert_close(estimated.float(), shares / shares.sum(), atol=0.03, rtol=0)
    ideal = (truth[kept] + shares.log()).softmax(1)
    assert (calibration.with_prior(shares).probabilities(logits[kept]) - ideal).abs().sum(1).mean() < 0.2


def test_it_is_saved_compiled_and_folded(fitted, tmp_path):
    from support.data import swatches

    logits, _, calibration = fitted
    calibration.save(tmp_path / "calibration.json")
    blank = cda.Calibration(torch.ones(12))
    blank.load_state_dict(calibration.state_dict())
    for twin in (cda.Calibration.load(tmp_path), blank, torch.compile(calibration, backend="eager", fullgraph=True)):
        assert torch.equal(twin(logits), calibration(logits))
    model, processor = palette_model(palette(12) / 8), palette_processor()
    wrapper = cda.CDATemperatureWrapper(model, calibration=calibration, image_processor=processor)
    assert wrapper.save_pretrained(tmp_path / "model").folded
    images = swatches(palette(12)[3], 9, noise=0.3)
    expected = wrapper(**processor(images, return_tensors="pt")).logits.softmax(1)
    stock = torch.stack(list(stock_probabilities(tmp_path / "model", images).values()), 1)
    assert_close(stock, expected.detach(), atol=1e-5, rtol=0)


def test_many_rows_are_mapped_in_blocks_and_an_exported_graph_takes_any_number():
    calibration = cda.Calibration(torch.rand(300) + 1, torch.randn(300), mixing=torch.randn(300, 300) / 20)
    logits = torch.randn(20_000, 300)
    logits[::7, 5] = -torch.inf
    graph = torch.export.export(calibration, (logits[:4],), dynamic_shapes=[{0: torch.export.Dim("rows")}]).module()
    torch.testing.assert_close(calibration(logits), graph(logits))
    assert sum(size > logits.nbytes / 2 for size in allocations(lambda: calibration(logits))) == 1


@pytest.mark.parametrize("multi_label", [False, True])
def test_many_classes_keep_the_same_matrix_in_two_thin_factors(monkeypatch, tmp_path, multi_label):
    logits, labels, _ = entangled_logits(4000, 50, 0, multi_label)
    monkeypatch.setattr("cda_plugin.calibration.mixing.matrix._RANK", 10)
    whole = cda.fit_calibration(logits, labels, multi_label=multi_label)
    monkeypatch.setattr("cda_plugin.calibration.mixing.matrix._FACTORS_ABOVE", 40)
    fitted = cda.fit_calibration(logits, labels, multi_label=multi_label)
    fitted.save(tmp_path)
    thin = cda.Calibration.load(tmp_path)
    assert safetensors.torch.save(fitted.state_dict()) == safetensors.torch.save(thin.state_dict())
    assert (whole.mixing.shape, thin.mixing.shape, thin.basis.shape) == ((50, 50), (50, 10), (50, 10))
    assert_close(thin.mixing @ thin.basis.T + thin.diagonal.diag(), whole.mixing)
    logits[::3, 7] = -torch.inf
    assert_close(thin(logits), whole(logits), atol=1e-4, rtol=0)
    assert_close(thin.linear(logits.double()), whole.linear(logits.double()), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"mixing": (4, 2), "basis": (4, 2)}, "Pass both"),
        ({"basis": (4, 2), "diagonal": (4,)}, "with mixing"),
        ({"mixing": (4, 4), "basis": (4, 2), "diagonal": (4,)}, r"mixing has shape \(4, 4\).*\(4, 2\)"),
        ({"mixing": (4, 2)}, r"mixing has shape \(4, 2\).*\(4, 4\)"),
    ],
)
def test_parts_that_make_no_matrix_are_refused(parts, message):
    with pytest.raises(cda.InputError, match=message):
        cda.Calibration(torch.ones(4), **{name: torch.ones(shape) for name, shape in parts.items()})
