import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cda_plugin._core.kernels import sigmoid_nll


@pytest.mark.parametrize("classes", [1, 7, 8, 9, 1003])
@pytest.mark.parametrize("spread", [0, 3, 300])
def test_the_sigmoid_loss_is_torchs(classes, spread):
    logits, labels = spread * torch.randn(6, classes), torch.randint(2, (6, classes)).float()
    expected = F.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    assert_close(sigmoid_nll(logits, labels), expected)
    assert_close(sigmoid_nll(logits, labels, by_row=True), expected.sum(1))
