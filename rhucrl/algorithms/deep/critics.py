"""Each game's twin critics, with their target networks."""

import torch
from torch import Tensor, nn

from rhucrl.data import Transitions
from rhucrl.nn.mlp import MLP, Function
from rhucrl.nn.scaler import compute_moments
from rhucrl.settings.learner import LearnerSettings
from rhucrl.streams import Streams

SCALE_STEP = 0.5  # of the moving average of the returns' mean and standard deviation


class Critics(nn.Module):
    """Q = mean + std · network, where mean and std [seeds, games, 1] follow the returns (PopArt).

    So learning does not depend on the reward's units or offset, nor on how far values grow.
    """

    def __init__(
        self, settings: LearnerSettings, feature_size: int, game_count: int, streams: Streams
    ) -> None:
        super().__init__()
        self.polyak = settings.polyak
        widths = [feature_size, *settings.critic_hidden, 1]
        self.network = MLP(
            widths, 2 * game_count, streams, settings.activation, settings.critic_layer_norm
        )
        self.target = nn.Buffer(self.network.weights.detach().clone())
        self.mean = nn.Buffer(torch.zeros(len(streams.generators), game_count, 1))
        self.std = nn.Buffer(torch.ones_like(self.mean))

    def compute_values(self, weights: Tensor, features: Tensor) -> Tensor:
        """The twins' Q [seeds, games, 2, n] of `features` [seeds, games, n, ...], frozen."""
        twins = self._compute_twins(weights.detach(), features)
        return torch.addcmul(self.mean[..., None], self.std[..., None], twins)

    def bind_first_twin(self) -> Function:
        """Features -> Q [seeds, games, n, 1] up to an increasing affine map, to rank attacks by."""
        return self.network.bind(self.network.weights.detach()[:, ::2])

    def compute_squared_error(self, features: Tensor, returns: Tensor) -> Tensor:
        """The twins' mean squared error [seeds, games, n], in units of `std`."""
        targets = (returns.detach() - self.mean) / self.std
        twins = self._compute_twins(self.network.weights, features.detach())
        return (twins - targets[:, :, None]).square().mean(2)

    @torch.no_grad()
    def update_target(self) -> None:
        self.target.lerp_(self.network.weights, self.polyak)

    def initialize_scale(self, data: Transitions, discount: float, horizon: int) -> None:
        """Set `mean` and `std` to those that the rewards and terminations in `data` imply."""
        mean, std = compute_moments(torch.stack([data.reward, data.terminated], -1), data.valid)
        lifetime = 1 / (1 - discount * (1 - mean[..., 1:]))
        lifetime = lifetime.clamp(max=horizon + 1)  # a larger error would take long to unlearn
        from_terminations = mean[..., :1] * std[..., 1:] * lifetime
        std = std[..., :1].hypot(from_terminations) * lifetime.sqrt()
        self.mean.copy_(mean[..., :1] * lifetime)
        self.std.copy_(torch.where(std > 0, std, 1.0))

    def update_scale(self, mean: Tensor, std: Tensor) -> None:
        """Move towards the mean and standard deviation [seeds, games] of recent returns."""
        mean = self.mean.lerp(mean[..., None], SCALE_STEP)
        std = self.std.lerp(std[..., None], SCALE_STEP)
        # Returns that hardly vary must not amplify rounding errors to the size of a signal.
        self.set_scale(mean, std.maximum(1e-3 * mean.abs()).clamp(min=1e-12))

    @torch.no_grad()
    def set_scale(self, mean: Tensor, std: Tensor) -> None:
        """Adopt `mean` and `std`, and change the last layer so that Q stays the same."""
        gain = (self.std / std).repeat_interleave(2, 1)
        shift = ((self.mean - mean) / std).repeat_interleave(2, 1)
        for weights in self.network.weights, self.target:
            self.network.rescale_output_layer(weights, gain, shift)
        self.mean.copy_(mean)
        self.std.copy_(std)

    def _compute_twins(self, weights: Tensor, features: Tensor) -> Tensor:
        doubled = features[:, :, None].expand(-1, -1, 2, -1, -1)
        return self.network.bind(weights)(doubled)[..., 0]
