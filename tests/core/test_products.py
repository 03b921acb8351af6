import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.onednn import kernels_run, preferring_mkl, preferring_onednn
from torch.autograd import forward_ad

import cda_plugin as cda
from cda_plugin._core import products
from cda_plugin._core.products import RepeatedLinear, linear

LAYOUTS = {
    "rows": lambda rows, columns: torch.randn(rows, columns),
    "columns": lambda rows, columns: torch.randn(columns, rows).T,
    "part": lambda rows, columns: torch.randn(rows + 2, 2 * columns)[2:, ::2],
    "later rows": lambda rows, columns: torch.randn(rows + 2, columns)[2:],
    "repeated": lambda rows, columns: torch.randn(columns).expand(rows, -1),
}


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.tuples(*[st.integers(1, 40)] * 3), *[st.sampled_from(list(LAYOUTS))] * 3, st.booleans())
def test_a_product_is_that_of_float64_however_it_lies_in_memory(sizes, first, second, third, has_bias):
    left, right = LAYOUTS[first](*sizes[:2]), LAYOUTS[second](*sizes[1:])
    bias = LAYOUTS[third](1, sizes[2])[0] if has_bias else None
    expected = left.double() @ right.double() + (bias if has_bias else 0)
    with preferring_onednn():
        torch.testing.assert_close(linear(left, right.T, bias), expected.float(), atol=2e-5, rtol=1e-5)
    repeated, weight = RepeatedLinear(), torch.nn.Parameter(right.T, requires_grad=False)
    with preferring_mkl():
        for rows in (slice(None), slice(None), slice(1)):
            torch.testing.assert_close(repeated(left[rows], weight, bias), expected[rows].float(), atol=2e-5, rtol=1e-5)


def test_weights_are_packed_once_for_each_batch_size_and_only_up_to_a_limit(monkeypatch):
    weights = [torch.nn.Parameter(torch.randn(5, 5), requires_grad=False) for _ in range(3)]
    monkeypatch.setattr(products, "_MOST_BYTES_PACKED", 2 * weights[0].nbytes)
    repeated = RepeatedLinear()

    def packed_and_used(rows):
        kernels = kernels_run(lambda: [repeated(torch.ones(rows, 3, 5), weight) for weight in weights])
        return kernels["mkl::_mkl_reorder_linear_weight"], kernels["mkl::_mkl_linear"]

    with preferring_mkl():
        assert [packed_and_used(rows) for rows in (4, 4, 2, 2)] == [(2, 2), (0, 2), (2, 2), (0, 2)]


def mixing_map():
    return cda.Calibration(torch.full((6,), 2.0), torch.randn(6), mixing=torch.randn(6, 6), center=False)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_map_uses_onednn_and_keeps_its_derivatives():
    calibration, logits, change = mixing_map(), torch.randn(9, 6), torch.randn(9, 6)
    matrix = calibration.mixing.T + torch.eye(6) / 2
    with preferring_onednn():
        assert "mkldnn::_linear_pointwise" in kernels_run(calibration, logits)
        torch.testing.assert_close(torch.func.jvp(calibration, (logits,), (change,))[1], change @ matrix)
        with forward_ad.dual_level():
            mapped = calibration(forward_ad.make_dual(logits, change))
            torch.testing.assert_close(forward_ad.unpack_dual(mapped).tangent, change @ matrix)
        torch.testing.assert_close(torch.vmap(calibration)(logits.view(3, 3, 6)).view(9, 6), calibration(logits))
        calibration(logits.requires_grad_()).backward(change)
    torch.testing.assert_close(logits.grad, change @ matrix.T)


@pytest.mark.filterwarnings("ignore")
def test_an_exported_graph_has_no_kernel_of_one_machine():
    class Mapped(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.calibration = mixing_map()

        def forward(self, logits):
            return self.calibration(logits)

    with preferring_onednn(), torch.no_grad():
        given = Mapped(), (torch.randn(9, 6),)
        graphs = torch.export.export(*given).graph, torch.jit.trace(*given).inlined_graph
    assert all("linear" in str(graph) and "mkldnn" not in str(graph) for graph in graphs)
