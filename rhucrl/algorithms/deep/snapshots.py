"""The agents of past episodes, among which the output rule chooses."""

from typing import NamedTuple

import torch
from torch import Tensor

from rhucrl.algorithms.deep.agent import AgentWeights


class Snapshots(NamedTuple):
    """Each tensor leads with [seeds, snapshots], oldest first."""

    episode: Tensor
    value: Tensor  # the pessimistic value, under the model and adversary of that episode
    weights: AgentWeights

    @classmethod
    def create(cls, weights: AgentWeights, episode: int, value: Tensor | None) -> "Snapshots":
        """One snapshot for each seed. `value` is [seeds]."""
        zeros = torch.zeros_like(weights.network[..., 0])
        return cls(zeros.long() + episode, zeros if value is None else value[:, None], weights)

    def append(self, other: "Snapshots", capacity: int) -> "Snapshots":
        """Keep the latest half of `capacity`, and the best of the rest.

        Values from different episodes are only roughly comparable, so recency counts too.
        """
        episode, value = (
            torch.cat([self.episode, other.episode], 1),
            torch.cat([self.value, other.value], 1),
        )
        priority = value.nan_to_num(-torch.inf)
        priority[:, -((capacity + 1) // 2) :] = torch.inf
        kept = priority.argsort(dim=1, descending=True, stable=True)[:, :capacity].sort().values
        weights = self.weights.append(other.weights).take(kept)
        return Snapshots(episode.gather(1, kept), value.gather(1, kept), weights)

    def state_dict(self) -> dict[str, Tensor]:
        return {"episode": self.episode, "value": self.value, **self.weights._asdict()}

    @classmethod
    def from_state_dict(cls, state: dict[str, Tensor], device: torch.device) -> "Snapshots":
        weights = AgentWeights(*(state[name].to(device) for name in AgentWeights._fields))
        return cls(state["episode"].to(device), state["value"].to(device), weights)
