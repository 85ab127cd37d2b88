"""The interface of a policy that carries state from one step of an episode to the next."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor


class Policy(ABC):
    """Maps `(observation, state)` to `(action, next_state)`, for a batch of episodes.

    All memory belongs in `state`, never in attributes: attackers copy and reorder its rows to
    branch an episode.
    """

    def create_state(self, batch_size: int) -> Tensor:
        """The state [batch_size, state_size] at the start of an episode. Empty by default."""
        return torch.zeros(batch_size, 0)

    @abstractmethod
    def __call__(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Actions [n, act] in the environment's units, and the next state, for [n, obs]."""
