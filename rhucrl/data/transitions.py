"""Transitions of the real system, and the buffer that keeps them."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from rhucrl.nn.rows import take_rows


class Transitions(NamedTuple):
    """Each field leads with [seeds, n], in the order of collection.

    Every episode's last row is `terminated` or `truncated`. Actions and attacks are in [-1, 1].
    """

    observation: Tensor
    action: Tensor
    attack: Tensor
    effect: Tensor  # what the system received from both players; see `Adversary.effect`
    reward: Tensor
    next_observation: Tensor
    terminated: Tensor  # by the task; a time limit is no termination
    truncated: Tensor
    valid: Tensor  # false where the simulation diverged; the outcome is then finite filler

    def take(self, rows: Tensor) -> "Transitions":
        return Transitions(*(take_rows(field, rows) for field in self))

    def to(self, device: torch.device) -> "Transitions":
        return Transitions(*(field.to(device) for field in self))

    def compute_start_mask(self) -> Tensor:
        """[seeds, n]: whether each row is the first of its episode."""
        ended = self.terminated | self.truncated
        return torch.cat([torch.ones_like(ended[:, :1]), ended[:, :-1]], 1)


class ReplayBuffer:
    """All transitions so far. Nothing is evicted, since models are refitted to all of them."""

    def __init__(self, transitions: Transitions | None = None) -> None:
        self._transitions = transitions

    def __len__(self) -> int:
        """The number of transitions of each seed."""
        return 0 if self._transitions is None else self._transitions.valid.shape[1]

    @property
    def transitions(self) -> Transitions:
        if self._transitions is None:
            raise ValueError("the replay buffer is empty; add transitions first")
        return self._transitions

    def add(self, transitions: Transitions) -> None:
        if self._transitions is not None:
            pairs = zip(self._transitions, transitions, strict=True)
            transitions = Transitions(*(torch.cat(pair, 1) for pair in pairs))
        self._transitions = transitions

    def state_dict(self) -> dict[str, Tensor]:
        return {} if self._transitions is None else self._transitions._asdict()

    def load_state_dict(self, state: Mapping[str, Tensor], device: torch.device) -> None:
        self._transitions = Transitions(**state).to(device) if state else None
