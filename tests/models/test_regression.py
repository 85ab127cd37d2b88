"""The optimiser that fits ensembles."""

import math

import pytest
import torch

from rhucrl.nn.optimizer import Regression


@pytest.mark.parametrize("decay", [0.0, 2.0])
def test_weights_that_the_data_ignores_decay_along_the_learning_rate(decay):
    weights, steps, peak = torch.ones(1, 1, 2, requires_grad=True), 400, 1e-2
    regression = Regression(
        weights, lambda rows: (weights[..., 0] - rows).square().sum(), peak, decay
    )
    regression.fit(torch.zeros(1, 1), torch.zeros(steps, 1, 1, 1, dtype=torch.long))

    area = 0.45  # under a half cosine, less its linear warm-up over the first tenth
    expected = math.exp(-decay * peak * steps * area)
    assert weights[0, 0, 1].item() == pytest.approx(expected, rel=0.04)
    assert weights[0, 0, 0].abs() < 0.05
