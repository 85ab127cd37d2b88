"""The batched environment interface, and the rollout that collection, selection and audits use."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor

from rhucrl.envs import Adversary, DiscreteActions, Simulators, Task

GPU_SYNC_INTERVAL = 16  # steps between two checks whether all episodes have ended


class Step(NamedTuple):
    """One transition of each environment. Fields lead with [seeds, num_envs], and are finite."""

    observation: Tensor
    action: Tensor
    attack: Tensor
    effect: Tensor  # see `Adversary.effect`
    reward: Tensor
    next_observation: Tensor  # the true successor, also where the episode ended
    terminated: Tensor
    truncated: Tensor
    valid: Tensor  # false where the environment is inactive or diverged

    @property
    def done(self) -> Tensor:
        return self.terminated | self.truncated

    @property
    def diverged(self) -> Tensor:
        return self.truncated & ~self.valid


class BatchedEnv(ABC):
    """`shape` = (seeds, num_envs) environments, each of which resets when its episode ends."""

    shape: tuple[int, int]
    horizon: int
    adversary: Adversary
    attack_size: int
    device = torch.device("cpu")

    observation: Tensor  # [seeds, num_envs, obs], to act on next
    active: Tensor  # [seeds, num_envs]; `rollout` steps only these environments
    step_index: int  # counted by `rollout` since the last `reset`

    def reset(self, seeds: Tensor) -> Tensor:
        """Start an episode for each of the integers `seeds` [seeds, num_envs]."""
        self.observation = self._start_episodes(seeds)
        self.active = torch.ones(self.shape, dtype=torch.bool, device=self.device)
        self.step_index = 0
        return self.observation

    @abstractmethod
    def _start_episodes(self, seeds: Tensor) -> Tensor:
        """Return the first observations."""

    @abstractmethod
    def step(self, action: Tensor, attack: Tensor, active: Tensor) -> Step:
        """Advance and update `observation`. Inactive environments give reward 0 and end nothing."""

    def perturb_observation(self, observation: Tensor, attack: Tensor) -> Tensor:
        return self.adversary.perturb_observation(observation, attack)

    def encode_action(self, action: Tensor) -> Tensor:
        """A Box action scaled so that its bounds are ±1, or ±1 for each discrete action."""
        return action

    def find_violations(self, observation: Tensor) -> Tensor:
        """Whether each of `observation` [..., obs] lies outside the limits that audits count."""
        return observation.new_zeros(observation.shape[:-1], dtype=torch.bool)

    @property
    def can_restore(self) -> bool:
        return True

    @abstractmethod
    def restore(self, source: Self, rows: Tensor) -> None:
        """Continue environment [s, i] from the state of `source`'s [s, rows[s, i]].

        Random generators are not copied, so a search can't foresee the noise of `source`.
        """

    def close(self) -> None:  # noqa: B027
        """Release the resources that the environment holds, if any."""


class SimulatorEnv(BatchedEnv):
    """Real simulators. Actions are in the environment's own units."""

    def __init__(
        self,
        task: Task,
        adversary: Adversary,
        shape: tuple[int, int],
        render_mode: str | None = None,
    ) -> None:
        self.shape, self.horizon, self.attack_size = shape, task.horizon, adversary.size
        self.adversary, self._limits = adversary, task.limits
        self._simulators = Simulators(task, adversary, shape[0] * shape[1], render_mode)

    def render(self) -> object:
        return self._simulators.render()

    def encode_action(self, action: Tensor) -> Tensor:
        if isinstance(actions := self.adversary.actions, DiscreteActions):
            choices = int(actions.space.start) + torch.arange(actions.attack_size)
            return torch.where(action == choices, 1.0, -1.0)
        low, high = action.new_tensor(actions.low), action.new_tensor(actions.high)
        return (2 * action - low - high) / (high - low).where(high > low, 1)

    def compute_margins(self, observation: Tensor) -> Tensor:
        """[..., 2 · obs]: the distances from the lower and the upper limits, negative outside."""
        low, high = map(observation.new_tensor, self._limits or (-torch.inf, torch.inf))
        return torch.cat([observation - low, high - observation], -1)

    def find_violations(self, observation: Tensor) -> Tensor:
        if self._limits is None:
            return super().find_violations(observation)
        return self.compute_margins(observation).amin(-1) < 0

    def _start_episodes(self, seeds: Tensor) -> Tensor:
        observations = self._simulators.reset(seeds.flatten().tolist())
        return torch.from_numpy(observations).reshape(*self.shape, -1)

    def step(self, action: Tensor, attack: Tensor, active: Tensor) -> Step:
        result = self._simulators.step(*(x.flatten(0, 1).numpy() for x in (action, attack, active)))
        arrays = [getattr(result, name) for name in (*Step._fields[3:], "observation")]
        *outcome, observation = (
            torch.from_numpy(array.reshape(self.shape + array.shape[1:])) for array in arrays
        )
        step = Step(self.observation, action, attack, *outcome)
        self.observation = observation
        return step

    @property
    def can_restore(self) -> bool:
        return self._simulators.can_restore

    def restore(self, source: Self, rows: Tensor) -> None:
        flat_rows = (rows + source.shape[1] * torch.arange(len(rows))[:, None]).flatten()
        observations = self._simulators.restore(source._simulators.save(), flat_rows.numpy())
        self.observation = torch.from_numpy(observations).unflatten(0, self.shape)

    def close(self) -> None:
        self._simulators.close()


def rollout[Env: BatchedEnv](
    env: Env,
    select_actions: Callable[[Env], tuple[Tensor, Tensor]],
    num_steps: int,
    auto_reset: bool = False,
) -> Iterator[Step]:
    """Yield up to `num_steps` steps from the current state, under `(action, attack)` pairs.

    Without `auto_reset`, an environment becomes inactive when its episode ends.
    """
    sync_interval = 1 if env.device.type == "cpu" else GPU_SYNC_INTERVAL
    for _ in range(num_steps):
        with torch.no_grad():
            step = env.step(*select_actions(env), env.active)
        env.step_index += 1
        if not auto_reset:
            env.active = env.active & ~step.done
        yield step
        if not auto_reset and env.step_index % sync_interval == 0 and not env.active.any():
            return


def stack_steps(steps: Iterable[Step]) -> Step:
    """Fields of shape [seeds, num_envs, steps, ...]."""
    return Step(*(torch.stack(field, 2) for field in zip(*steps, strict=True)))


def compute_mean_return(steps: Step, horizon: int) -> Tensor:
    """The mean [seeds] over the completed episodes of stacked steps.

    Each step that an episode lost by diverging counts as the seed's lowest reward, or 0 if lower.
    """
    reward, done = steps.reward.double(), steps.done
    completed = done.flip(-1).cumsum(-1).flip(-1) > 0
    step_count = torch.arange(1, done.shape[-1] + 1)
    previous_end = torch.nn.functional.pad((step_count * done).cummax(-1).values[..., :-1], (1, 0))
    lost_steps = steps.diverged * (horizon + 1 - step_count + previous_end)
    reward = reward * completed + lost_steps * reward.amin((1, 2), keepdim=True).clamp(max=0)
    # A cumulative sum rounds the same however many inactive steps other seeds have appended.
    return reward.cumsum(-1)[..., -1].sum(-1) / done.sum((1, 2))
