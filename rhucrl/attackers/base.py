"""The interface of an attacker."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor

from rhucrl.attackers.budget import Budget
from rhucrl.attackers.env import AttackEnv

if TYPE_CHECKING:
    from rhucrl.attackers.evaluator import PolicyEvaluator


class Cost(NamedTuple):
    """What an attacker needs for each seed. It sets the batch size, and drives the progress bar."""

    episodes: int  # scored
    fit_steps: int = 0
    num_branches: int = 0  # for each episode, if it calls `AttackEnv.branch`
    branch_steps: float = 0  # for each step of a scored episode

    def count_steps(self, horizon: int) -> float:
        return self.fit_steps + self.episodes * horizon * (1 + self.branch_steps)


class Attacker(ABC):
    """Chooses the adversary's moves against the frozen policies of a batch of seeds."""

    uses_reduced_space = False  # its attacks are coordinates of `evaluator.space`

    def fit(self, evaluator: "PolicyEvaluator") -> None:  # noqa: B027
        """Search or train before scoring, on episodes of `evaluator.run_episodes`."""

    @abstractmethod
    def __call__(self, env: AttackEnv) -> Tensor:
        """The attack [seeds, num_envs, attack_size] in [-1, 1], for the current step of `env`."""

    def estimate_cost(self, budget: Budget) -> Cost:
        return Cost(budget.scored_episodes)
