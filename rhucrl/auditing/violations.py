"""An objective under which attackers search for violations of `env.limits`."""

from typing import Any

import torch
from torch import Tensor

from rhucrl.attackers import EpisodeResults, PolicyEvaluator
from rhucrl.envs import Adversary, Task
from rhucrl.rollout import SimulatorEnv, Step

CROSSING_COST = 1.0  # in units of the margin
REFERENCE_STARTS = 16


class ViolationEnv(SimulatorEnv):
    """The reward is the change in the distance from the nearest limit. Crossing one terminates."""

    def __init__(
        self, task: Task, adversary: Adversary, margin_scale: Tensor, shape: tuple[int, int]
    ) -> None:
        super().__init__(task, adversary, shape)
        self._margin_scale = margin_scale

    def step(self, action: Tensor, attack: Tensor, active: Tensor) -> Step:
        step = super().step(action, attack, active)
        before, after = (
            (self.compute_margins(observation) / self._margin_scale).amin(-1).float()
            for observation in (step.observation, step.next_observation)
        )
        is_crossing = step.valid & (before >= 0) & (after < 0)
        reward = (after - before).where(step.valid, 0) - CROSSING_COST * is_crossing
        return step._replace(reward=reward, terminated=step.terminated | is_crossing)


class ViolationEvaluator(PolicyEvaluator):
    """Ranks an episode of a `ViolationEnv` by its nearest approach to a limit, not by its end."""

    def run_episodes(self, *args: Any, **kwargs: Any) -> EpisodeResults:
        results = super().run_episodes(*args, **kwargs)
        return results._replace(returns=results.min_partial_return - results.diverged.double())


def compute_margin_scale(task: Task) -> Tensor:
    """For each finite limit, its mean distance from the first observations, which sets its unit."""
    assert task.limits is not None
    starts = torch.from_numpy(task.sample_start_observations(0, REFERENCE_STARTS)).double()
    low, high = map(torch.from_numpy, task.limits)
    distance = torch.cat([starts - low, high - starts], -1).abs().mean(0)
    return distance.where(distance.isfinite() & (distance > 0), 1)
