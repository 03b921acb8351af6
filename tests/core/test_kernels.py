import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cda_plugin._core.kernels import sigmoid_nll, spectrum


@pytest.mark.parametrize("classes", [1, 7, 8, 9, 1003])
@pytest.mark.parametrize("spread", [0, 3, 300])
def test_the_sigmoid_loss_is_torchs(classes, spread):
    logits, labels = spread * torch.randn(6, classes), torch.randint(2, (6, classes)).float()
    expected = F.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    assert_close(sigmoid_nll(logits, labels), expected)
    assert_close(sigmoid_nll(logits, labels, by_row=True), expected.sum(1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_spectrum_of_mostly_dead_features(dtype):
    generator = torch.Generator().manual_seed(0)
    for _ in range(12):
        rows = torch.randn(72, 256, generator=generator) * (torch.rand(256, generator=generator) < 0.1)
        products = (rows.T @ rows).to(dtype)
        values, vectors = spectrum(products)
        assert values.min() >= 0
        assert_close(vectors * values @ vectors.T, products, atol=1e-3, rtol=0)
        assert_close(vectors.T @ vectors, torch.eye(256, dtype=dtype), atol=1e-4, rtol=0)
