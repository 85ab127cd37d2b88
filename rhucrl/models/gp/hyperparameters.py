"""The kernel's hyperparameters, learned from GPyTorch's exact marginal likelihood."""

import math
from typing import NamedTuple

import gpytorch
import numpy as np
import torch
from gpytorch.constraints import Positive
from gpytorch.distributions import MultivariateNormal
from linear_operator import to_linear_operator
from scipy.optimize import Bounds, minimize
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from rhucrl.settings.gp import GPSettings

MIN_LENGTHSCALE = 0.05
MIN_SIGNAL = 1.0  # far from the data, the model is at least as uncertain as the targets vary
MAX_SIGNAL = 30.0  # with `min_noise`, this bounds the kernel matrix's condition number
MAX_NOISE = 2.0
FIRST_NOISE = 0.1
TOLERANCE = 1e-4  # relative gain of a step in the likelihood, below which the search ends


class Hyperparameters(NamedTuple):
    """One seed's. Its outputs share the lengthscales, and so share one kernel matrix."""

    lengthscale: Tensor  # [inputs]
    signal: Tensor  # [outputs], prior standard deviation
    noise: Tensor  # [outputs], aleatoric standard deviation

    @property
    def ridge(self) -> Tensor:
        """[outputs], the noise variance for a kernel of variance 1."""
        return (self.noise / self.signal).square()


def get_initial_hyperparameters(inputs: int) -> tuple[float, float, float]:
    """Lengthscale, signal and noise before any data: typical points lie a lengthscale apart."""
    return math.sqrt(inputs), MIN_SIGNAL, FIRST_NOISE


def fit_hyperparameters(
    start: Hyperparameters, inputs: Tensor, targets: Tensor, settings: GPSettings
) -> Hyperparameters:
    """Improve on `start` for inputs [n, inputs] and targets [n, outputs], in random order.

    Only the first `fit_points` rows are used. An output that is constant on them is left out,
    since it would only stretch the lengthscales. What it varies elsewhere counts as noise.
    """
    rows = slice(settings.fit_points)
    varies = (targets[rows] != targets[0]).any(0)
    signal = torch.full_like(start.signal, MIN_SIGNAL)
    noise = targets.std(0, correction=0).clamp(min=settings.min_noise)
    if not varies.any():
        return Hyperparameters(start.lengthscale, signal, noise)
    start = Hyperparameters(start.lengthscale, start.signal[varies], start.noise[varies])
    likelihood = _MarginalLikelihood(inputs[rows], targets[rows, varies])
    lengthscale, signal[varies], noise[varies] = _maximize_likelihood(likelihood, start, settings)
    return Hyperparameters(lengthscale, signal, noise)


class _MarginalLikelihood(gpytorch.Module):  # type: ignore[misc]
    """The marginal likelihood, as a function of the hyperparameters' logarithms."""

    def __init__(self, inputs: Tensor, targets: Tensor) -> None:
        super().__init__()
        self.inputs, self.targets = inputs, targets.T
        batch = self.targets.shape[:1]
        self.kernel = gpytorch.kernels.MaternKernel(
            nu=2.5, ard_num_dims=inputs.shape[1], lengthscale_constraint=_create_log_constraint()
        )
        self.likelihood = gpytorch.likelihoods.GaussianLikelihood(
            batch_shape=batch, noise_constraint=_create_log_constraint()
        )
        self.raw_variance = torch.nn.Parameter(torch.zeros(batch))
        self.to(inputs)

    def get_search_parameters(self) -> list[Tensor]:
        """The logarithms of the lengthscales, signal variances and noise variances."""
        return [self.kernel.raw_lengthscale, self.raw_variance, self.likelihood.raw_noise]

    def forward(self) -> Tensor:
        """The log likelihood of a target, on average."""
        covariance = self.raw_variance.exp()[:, None, None] * self.kernel(self.inputs).to_dense()
        prior = MultivariateNormal(torch.zeros_like(self.targets), to_linear_operator(covariance))
        # Above 800 points GPyTorch would otherwise switch to iterative, random estimates.
        with gpytorch.settings.fast_computations(False, False, False):
            total: Tensor = self.likelihood(prior).log_prob(self.targets).sum()
        return total / self.targets.numel()


def _create_log_constraint() -> Positive:
    return Positive(transform=torch.exp, inv_transform=torch.log)


def _maximize_likelihood(
    likelihood: _MarginalLikelihood, start: Hyperparameters, settings: GPSettings
) -> Hyperparameters:
    """L-BFGS-B, since a parameter squashed into its range could not come back from a bound.

    It sets out from the first guess if that is likelier than `start`, as it can be after a change
    of standardisation, or when an output that was constant begins to move.
    """
    parameters = likelihood.get_search_parameters()

    def pack(*values: Tensor | float) -> np.ndarray:
        lengthscale, signal, noise = (
            torch.ones_like(like) * value for like, value in zip(start, values, strict=True)
        )
        return torch.cat([lengthscale, signal**2, noise**2]).log().cpu().numpy()

    def loss(vector: np.ndarray) -> Tensor:
        vector_to_parameters(start.signal.new_tensor(vector), parameters)
        return -likelihood.forward()

    def compute_loss_and_gradient(vector: np.ndarray) -> tuple[float, np.ndarray]:
        with torch.enable_grad():
            value = loss(vector)
        gradients = torch.autograd.grad(value, parameters)
        return value.item(), parameters_to_vector(gradients).cpu().numpy()

    bounds = Bounds(
        pack(MIN_LENGTHSCALE, MIN_SIGNAL, settings.min_noise),
        pack(settings.max_lengthscale, MAX_SIGNAL, MAX_NOISE),
    )
    guesses = pack(*start), pack(*get_initial_hyperparameters(len(start.lengthscale)))
    origin = min(guesses, key=lambda guess: loss(guess).item())
    options = {"maxfun": settings.fit_steps, "ftol": TOLERANCE}
    best = minimize(
        compute_loss_and_gradient,
        origin,
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        options=options,
    )
    values = start.signal.new_tensor(best.x).exp()
    lengthscale, signal, noise = torch.split(values, [len(part) for part in start])
    return Hyperparameters(lengthscale, signal.sqrt(), noise.sqrt())
