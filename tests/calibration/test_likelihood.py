"""One pass over sigmoids, against autograd."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from cda_plugin._core.scores import Scores
from cda_plugin.calibration.likelihood import Likelihood


@pytest.mark.parametrize("size", [1, 60], ids=["mild", "surely wrong"])
@pytest.mark.parametrize("tags", [1, 4, 11])
def test_loss_gradient_and_curvature(size, tags):
    logits, labels = size * torch.randn(200, tags), torch.randint(2, (200, tags))
    labels[torch.rand(200, tags) < 0.1] = -100
    terms = torch.stack([0.5 + torch.rand(tags), torch.randn(tags)], 1).double()

    def loss(terms):
        mapped = logits * terms[:, 0] + terms[:, 1]
        return F.binary_cross_entropy_with_logits(mapped[labels >= 0], labels[labels >= 0].double(), reduction="sum")

    found = Likelihood(Scores(logits, labels), center=False).expand(terms.numpy())
    curvature = torch.autograd.functional.hessian(loss, terms)[range(tags), :, range(tags)]
    assert found.loss == pytest.approx(loss(terms).item(), rel=1e-5)
    np.testing.assert_allclose(found.gradient, torch.func.grad(loss)(terms), 1e-4, 1e-3)
    np.testing.assert_allclose(found.curvature, curvature, 1e-3, 1e-2)
