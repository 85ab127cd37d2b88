"""Feature maps, from states [..., state size] to features [..., F]. Any such module will do."""

import itertools
import math

import torch
from torch import Tensor, nn

from rlspi import checks

MIN_EXPONENT = -700.0  # exp of less is subnormal, on which a CPU's arithmetic is many times slower


class Features(nn.Module):
    """The built-in maps, which know their number of features."""

    size: int

    def compute_constant_weights(self) -> Tensor | None:
        """The weights [F] of the constant function 1, or None if they are unknown."""
        return None


class Tabular(Features):
    """One-hot features of a state's number, given as [..., 1]."""

    def __init__(self, states: int) -> None:
        super().__init__()
        self.size = _check_feature_count(int(checks.require_positive("states", states)))

    def compute_constant_weights(self) -> Tensor:
        return torch.ones(self.size)

    def forward(self, states: Tensor) -> Tensor:
        if states.shape[-1] != 1:
            raise ValueError(f"states must have shape [..., 1], not {list(states.shape)}")
        if not torch.compiler.is_exporting():  # an exported program can't branch on its input
            checks.require_indices("states", states, self.size)
        return (states == torch.arange(self.size, device=states.device)).double()


class BoxFeatures(Features):
    """Features that cover the box from `low` to `high`."""

    low: Tensor
    high: Tensor

    def __init__(self, low: checks.Numbers, high: checks.Numbers) -> None:
        super().__init__()
        self.register_buffer("low", checks.require_finite("low", low))
        self.register_buffer("high", checks.require_finite("high", high))
        if self.low.dim() != 1 or self.low.shape != self.high.shape:
            raise ValueError("low and high must be lists of one length")
        checks.require_positive("high − low", self.high - self.low)
        self.dimensions = len(self.low)

    def compute_constant_weights(self) -> Tensor:
        """The last feature is the constant."""
        return _append_constant(torch.zeros(self.size - 1))

    def scale_states(self, states: Tensor) -> Tensor:
        """The box becomes [−1, 1] along each dimension."""
        if states.shape[-1] != self.dimensions:
            raise ValueError(
                f"states must have shape [..., {self.dimensions}], not {list(states.shape)}"
            )
        return 2 * (states - self.low) / (self.high - self.low) - 1


class RBFGrid(BoxFeatures):
    """Gaussians on a grid with `points` centres along each dimension, `width` spacings wide.

    They either sum to 1 (`normalize`), or have a constant feature beside them.
    """

    centres: Tensor

    def __init__(
        self,
        low: checks.Numbers,
        high: checks.Numbers,
        points: int,
        width: float = 1.0,
        normalize: bool = False,
    ) -> None:
        super().__init__(low, high)
        checks.require("points", points, "2 or more", lambda x: x >= 2)
        self.size = _check_feature_count(points**self.dimensions + (not normalize))
        self.std = float(checks.require_positive("width", width)) * 2 / (points - 1)
        self.normalize = normalize
        self.register_buffer("centres", torch.linspace(-1, 1, points, dtype=torch.float64))

    def compute_constant_weights(self) -> Tensor:
        return torch.ones(self.size) if self.normalize else super().compute_constant_weights()

    def forward(self, states: Tensor) -> Tensor:
        # A Gaussian is the product of its factors along each dimension, which are far fewer.
        # The samples are the last axis, so that the products vectorise.
        scaled = self.scale_states(states).reshape(-1, self.dimensions).T.contiguous()
        exponents = -0.5 * ((scaled[:, None] - self.centres[:, None]) / self.std) ** 2
        factors = exponents.softmax(1) if self.normalize else exponents.exp()
        # Products of two features must not be subnormal either.
        factors = factors.clamp(min=math.exp(MIN_EXPONENT / (2 * self.dimensions + 2)))
        grid, *others = factors.unbind()
        for factor in others:
            grid = (grid[:, None] * factor).flatten(0, 1)
        if not self.normalize:
            grid = torch.cat([grid, torch.ones_like(grid[:1])])
        return grid.T.reshape(*states.shape[:-1], self.size)


class Polynomial(BoxFeatures):
    """All monomials of the scaled state, up to a total `degree`."""

    factors: Tensor

    def __init__(self, low: checks.Numbers, high: checks.Numbers, degree: int) -> None:
        super().__init__(low, high)
        checks.require_positive("degree", degree)
        self.size = _check_feature_count(math.comb(self.dimensions + degree, degree))
        monomials = itertools.combinations_with_replacement(range(self.dimensions + 1), degree)
        self.register_buffer("factors", torch.tensor(list(monomials)).T.contiguous())

    def forward(self, states: Tensor) -> Tensor:
        entries = _append_constant(self.scale_states(states))
        product = entries[..., self.factors[0]]
        for factor in self.factors[1:]:
            product = product * entries[..., factor]
        return product


class RandomFourier(BoxFeatures):
    """Random cosines and a constant, which approximate a Gaussian kernel.

    `length_scale` is in half-widths of the box. By default it grows with the dimension as
    distances do.
    """

    frequencies: Tensor
    phases: Tensor
    amplitudes: Tensor

    def __init__(
        self,
        low: checks.Numbers,
        high: checks.Numbers,
        count: int,
        length_scale: float | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(low, high)
        self.size = _check_feature_count(int(checks.require_positive("count", count)) + 1)
        if length_scale is None:
            length_scale = math.sqrt(self.dimensions) / 2
        generator = torch.Generator().manual_seed(seed)
        normal = torch.randn(self.dimensions, count, generator=generator, dtype=torch.float64)
        uniform = torch.rand(count, generator=generator, dtype=torch.float64)
        frequencies = normal / checks.require_positive("length_scale", length_scale)
        # The constant is one more cosine, of 0, so that `forward` allocates only once.
        self.register_buffer("frequencies", nn.functional.pad(frequencies, (0, 1)))
        self.register_buffer("phases", nn.functional.pad(2 * math.pi * uniform, (0, 1)))
        amplitudes = torch.full_like(uniform, math.sqrt(2 / count))
        self.register_buffer("amplitudes", _append_constant(amplitudes))

    def forward(self, states: Tensor) -> Tensor:
        angles = (self.scale_states(states) @ self.frequencies).add_(self.phases)
        return angles.cos_().mul_(self.amplitudes)


def _append_constant(features: Tensor) -> Tensor:
    return nn.functional.pad(features, (0, 1), value=1.0)


def _check_feature_count(size: int) -> int:
    checks.require_memory(
        "the Gram matrix of this many features",
        size**2,
        "use fewer, or random Fourier features in place of a grid",
    )
    return size
