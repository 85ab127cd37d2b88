"""Sampled transitions, and a module that stores them."""

import torch
from torch import Tensor

from rlspi import checks
from rlspi.tensors import ResizableModule


class Transitions:
    """n samples for each member of a batch, from tensors or arrays.

    `states` and `next_states` are [..., n, state size], and the rest [..., n]. `terminated` marks
    successors that have no value, which a time limit does not. Rows where `valid` is false are
    ignored. Any order will do: a trace continues only where a row starts in the previous successor.
    """

    def __init__(
        self,
        states: Tensor,
        actions: Tensor,
        rewards: Tensor,
        next_states: Tensor,
        terminated: Tensor | None = None,
        valid: Tensor | None = None,
    ) -> None:
        self.states = checks.require_finite("states", states)
        self.actions = torch.as_tensor(actions)
        self.rewards = checks.require_finite("rewards", rewards)
        self.next_states = checks.require_finite("next_states", next_states)
        self.terminated = self._convert_flags(terminated, default=False)
        self.valid = self._convert_flags(valid, default=True)
        self._check_shapes()

    @property
    def batch_shape(self) -> torch.Size:
        return self.rewards.shape[:-1]

    def __len__(self) -> int:
        return self.rewards.shape[-1]

    def __getitem__(self, samples: slice) -> "Transitions":
        """A range of the samples, of every member."""
        leading = (slice(None),) * len(self.batch_shape)
        return Transitions(
            **{name: field[(*leading, samples)] for name, field in vars(self).items()}
        )

    def _convert_flags(self, flags: Tensor | None, default: bool) -> Tensor:
        if flags is None:
            return torch.full_like(self.rewards, default, dtype=torch.bool)
        return torch.as_tensor(flags).bool()

    def _check_shapes(self) -> None:
        if self.states.dim() < 2 or self.states.numel() == 0:
            raise ValueError(
                f"states must have shape [..., n, state size], not {list(self.states.shape)}"
            )
        for name, field in vars(self).items():
            expected = self.states.shape if name.endswith("states") else self.states.shape[:-1]
            if field.shape != expected:
                raise ValueError(
                    f"{name} must have shape {list(expected)} like states, not {list(field.shape)}"
                )


class TransitionBuffer(ResizableModule):
    """Transitions as buffers, which move and are saved with their parent module."""

    states: Tensor
    rewards: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("states", "rewards", "next_states"):
            self.register_buffer(name, torch.empty(0, dtype=torch.float64))
        self.register_buffer("actions", torch.empty(0, dtype=torch.long))
        for name in ("terminated", "valid"):
            self.register_buffer(name, torch.empty(0, dtype=torch.bool))

    @property
    def sample_count(self) -> int:
        return self.rewards.shape[-1]

    def read(self) -> Transitions:
        if not self.sample_count:
            raise ValueError("there are no samples: call observe(transitions) first")
        transitions = Transitions.__new__(Transitions)  # validated when they were appended
        vars(transitions).update(self.named_buffers(remove_duplicate=False))
        return transitions

    def check_shape(self, new: Transitions) -> None:
        expected = [*self.states.shape[:-2], len(new), self.states.shape[-1]]
        if self.sample_count and list(new.states.shape) != expected:
            raise ValueError(
                f"states must have shape {expected} like the earlier ones, "
                f"not {list(new.states.shape)}"
            )

    def append(self, new: Transitions, capacity: int) -> None:
        """Beyond `capacity` samples, the oldest are dropped."""
        self.check_shape(new)
        axis = len(new.batch_shape)
        for name, added in vars(new).items():
            stored = getattr(self, name)
            joined = torch.cat([stored, added.to(stored)], dim=axis)
            dropped = max(0, joined.shape[axis] - capacity)
            setattr(self, name, joined.narrow(axis, dropped, joined.shape[axis] - dropped))

    def clear(self) -> None:
        for name, buffer in list(self.named_buffers()):
            setattr(self, name, buffer.new_empty(0))
