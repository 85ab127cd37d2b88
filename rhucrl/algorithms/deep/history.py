"""The learner's state: the observation, followed by a history of observations and actions."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from rhucrl.data import Transitions


@dataclass(frozen=True)
class History:
    """Each of `length` past steps, latest first, adds its change of observation and its action.

    Changes, unlike past observations, are not nearly collinear with the present one. Steps before
    the start of an episode are zeros.

    Under an attack on observations, `perturb`, the agent remembers what it was shown, while the
    model needs what happened. The state then ends with a second history, which is the agent's.
    """

    length: int
    observation_size: int
    action_size: int
    perturb: Callable[[Tensor, Tensor], Tensor] | None = None

    @property
    def size(self) -> int:
        return self.length * (self.observation_size + self.action_size)

    def start(self, observation: Tensor) -> Tensor:
        """The state at the start of an episode."""
        return pad(observation, (0, self.size * (2 if self.perturb else 1)))

    def perturb_state(self, state: Tensor, attack: Tensor) -> Tensor:
        """The observation and the history that the agent sees under `attack`."""
        if self.perturb is None:
            return state
        observation, _, past = state.split([self.observation_size, self.size, self.size], -1)
        seen = self.perturb(observation, attack)
        if not self.length:
            return seen
        shift = (seen - observation) * past.any(-1, keepdim=True)  # none at an episode's start
        return torch.cat([seen, past + pad(shift, (0, self.size - self.observation_size))], -1)

    def advance(
        self, state: Tensor, action: Tensor, attack: Tensor, next_observation: Tensor
    ) -> Tensor:
        if not self.length:
            return next_observation
        parts = [next_observation]
        for source in [state, self.perturb_state(state, attack)] if self.perturb else [state]:
            observation, past = source.tensor_split([self.observation_size], -1)
            past = torch.cat([next_observation - observation, action, past], -1)
            parts.append(past[..., : self.size])
        return torch.cat(parts, -1)

    def augment(self, data: Transitions) -> Transitions:
        """`data` with states in place of observations."""
        state, is_start = self.start(data.observation), data.compute_start_mask()[..., None]
        step = data.action, data.attack, data.next_observation
        for _ in range(self.length):  # each pass fills in one further step of every row's history
            state = state.where(is_start, self.advance(state, *step).roll(1, 1))
        return data._replace(observation=state, next_observation=self.advance(state, *step))


class HistoryPolicy(nn.Module):
    """`(observation, memory) -> (action, next_memory)`, with zero memory at an episode's start."""

    def __init__(self, history: History, agent: nn.Module, action_map: nn.Module) -> None:
        super().__init__()
        self.history, self.agent, self.action_map = (
            replace(history, perturb=None),
            agent,
            action_map,
        )
        # Whether the episode has started, the last state, and the last action in [-1, 1].
        self._sizes = [1, history.observation_size + history.size, history.action_size]
        self.state_size = sum(self._sizes)

    def forward(self, observation: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        started, state, action = memory.split(self._sizes, -1)
        advanced = self.history.advance(state, action, action[..., :0], observation)
        state = torch.where(started > 0, advanced, self.history.start(observation))
        action = self.agent(state)
        return self.action_map(action), torch.cat([torch.ones_like(started), state, action], -1)
