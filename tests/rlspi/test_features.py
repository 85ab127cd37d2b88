import pytest
import torch
from torch.testing import assert_close

import rlspi

LOW, HIGH = [0.0, -10.0], [4.0, 10.0]
SCALED = (
    2 * torch.rand(3, 20, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64) - 1
)
STATES = SCALED * torch.tensor([2.0, 10.0]) + torch.tensor([2.0, 0.0])


def test_the_grid_equals_gaussians_around_its_centres():
    centres = torch.cartesian_prod(*[torch.linspace(-1, 1, 5, dtype=torch.float64)] * 2)
    gaussians = (-0.5 * (torch.cdist(SCALED, centres) / (0.7 * 0.5)) ** 2).exp()
    plain, normalized = (rlspi.RBFGrid(LOW, HIGH, 5, 0.7, flag)(STATES) for flag in (False, True))
    assert_close(plain, torch.cat([gaussians, torch.ones(3, 20, 1)], dim=-1))
    assert_close(normalized, gaussians / gaussians.sum(-1, keepdim=True))


def test_a_normalized_grid_sums_to_one_far_outside_its_box():
    far = rlspi.RBFGrid(LOW, HIGH, 12, normalize=True)(torch.tensor([[1e6, -1e6]]))
    assert far.sum() == pytest.approx(1)


def test_polynomials_are_all_monomials():
    x, y = SCALED.unbind(-1)
    monomials = torch.stack([x * x, x * y, x, y * y, y, x**0], dim=-1)
    assert_close(rlspi.Polynomial(LOW, HIGH, 2)(STATES), monomials)


def test_random_fourier_features_approximate_the_gaussian_kernel():
    cosines = rlspi.RandomFourier(LOW, HIGH, 10_000, length_scale=0.6)(STATES)[..., :-1]
    kernel = (-0.5 * (torch.cdist(SCALED, SCALED) / 0.6) ** 2).exp()
    assert_close(cosines @ cosines.mT, kernel, atol=0.05, rtol=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rlspi.RBFGrid([0] * 17, [1] * 17, 10), "GiB of memory"),
        (lambda: rlspi.RBFGrid([0] * 400, [1] * 400, 10), r"GiB of memory.{0,100}$"),
        (lambda: rlspi.Polynomial([0] * 100, [1] * 100, 8), "GiB of memory"),
        (lambda: rlspi.RBFGrid([0], [float("inf")], 3), "high must be finite"),
        (lambda: rlspi.RBFGrid([1], [1], 3), "high − low must be positive"),
        (lambda: rlspi.RBFGrid([0, 0], [1], 3), "one length"),
        (lambda: rlspi.RBFGrid(LOW, HIGH, 3)(torch.zeros(4, 3)), r"shape \[..., 2\]"),
        (lambda: rlspi.Tabular(4)(torch.tensor([[4]])), "whole numbers from 0 to 3"),
    ],
)
def test_bad_features_are_named(call, message):
    with pytest.raises(ValueError, match=message) as error:
        call()
    assert len(str(error.value)) < 200
