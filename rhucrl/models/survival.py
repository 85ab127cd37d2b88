"""A differentiable probability that an episode continues from an observation."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from rhucrl.nn.mlp import MLP
from rhucrl.nn.optimizer import Regression
from rhucrl.nn.rows import take_rows
from rhucrl.streams import Streams

HIDDEN, LEARNING_RATE = (64, 64), 1e-2
GROUP_SIZE = 48  # rows of a batch from each of: terminal, near-terminal and arbitrary observations
INPUT_NOISE = 0.02  # in standard deviations; sets the width of the boundary
PIVOT_LOGIT = -3.0  # a 5% probability of termination
RULE_NOISE = 0.3  # at most, around the observations near which a known rule is queried


class SurvivalModel(nn.Module):
    """A classifier of standardised observations. A seed with no terminal example predicts 1."""

    def __init__(self, observation_size: int, activation: str, streams: Streams) -> None:
        super().__init__()
        self.network = MLP([observation_size, *HIDDEN, 1], 1, streams, activation)
        self.active = nn.Buffer(torch.zeros(len(streams.generators), 1, dtype=torch.bool))
        self.any_active = False  # mirrors `active` on the host, so that rollouts can skip the model
        self._regression = Regression(self.network.weights, self._compute_loss, LEARNING_RATE)

    def fit(
        self,
        observation: Tensor,
        terminal: Tensor,
        step_count: int,
        streams: Streams,
        rule: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        """Learn which of `observation` [seeds, n, obs] are `terminal`, or what `rule` says nearby.

        Few observations are near the boundary, so both of its sides are oversampled: terminal
        ones, and the others in proportion to the risk that the last fit sees in them.
        """
        self.active.copy_(terminal.any(-1, keepdim=True))
        if not self.update_any_active():
            return
        risk = (1e6 * (1 - self(observation))).long() * ~terminal + 1
        groups = terminal, risk, torch.ones_like(terminal)
        rows = torch.cat([streams.choice(group, step_count, GROUP_SIZE) for group in groups], -1)
        points, labels = (
            take_rows(observation, rows.flatten(1)),
            take_rows(terminal, rows.flatten(1)),
        )
        if rule is not None:
            scale = RULE_NOISE * streams.uniform(points.shape[1], 1)
            points = points + scale * streams.normal(*points.shape[1:])
            labels = rule(points)
        points = points + INPUT_NOISE * streams.normal(*points.shape[1:])
        batches = torch.arange(points.shape[1], device=points.device).view(step_count, 1, 1, -1)
        table = torch.cat([points, labels[..., None]], -1)
        self._regression.fit(table, batches.expand(-1, len(table), -1, -1))

    def forward(self, observation: Tensor, gain: Tensor | float = 1.0) -> Tensor:
        """[seeds, n, obs] -> [seeds, n], differentiable in `observation`.

        `gain` steepens the probability about `PIVOT_LOGIT`. Without it, the logistic tail repels
        an agent from states that the data shows to be safe.
        """
        logits = self.network.bind(self.network.weights.detach())(observation)[..., 0]
        steepened = gain * (PIVOT_LOGIT - logits) - PIVOT_LOGIT
        return torch.where(self.active, torch.sigmoid(steepened), 1.0)

    def update_any_active(self) -> bool:
        self.any_active = bool(self.active.any())
        return self.any_active

    def _compute_loss(self, rows: Tensor) -> Tensor:
        logits = self.network.bind(self.network.weights)(rows[..., :-1])[..., 0]
        losses = functional.binary_cross_entropy_with_logits(
            logits, rows[..., -1], reduction="none"
        )
        return (losses.mean(-1) * self.active).sum()
