"""A planner that improves on the trained attacker by rollouts from the current state."""

import torch
from torch import Tensor

from rhucrl.attackers.base import Attacker, Cost
from rhucrl.attackers.budget import Budget
from rhucrl.attackers.env import AttackEnv
from rhucrl.attackers.evaluator import PolicyEvaluator
from rhucrl.attackers.q_learning import QLearningAttacker
from rhucrl.attackers.scripted import sample_grid
from rhucrl.nn.rows import take_rows


class SearchAttacker(Attacker):
    """Searches in branches of the environment, guided by the attacker `trained`."""

    uses_reduced_space = True

    def fit(self, evaluator: PolicyEvaluator) -> None:
        trained = evaluator.attackers["trained"]
        assert isinstance(trained, QLearningAttacker)
        self.trained, self.budget = trained, evaluator.budget
        self._streams = evaluator.create_streams(type(self).__name__)

    def sample_corners(self, env: AttackEnv) -> Tensor:
        """[seeds, num_corners, attack_size]."""
        return sample_grid(env.attack_size, 2, self.budget.num_corners, self._streams)

    def estimate_remaining_return(self, env: AttackEnv) -> Tensor:
        """[seeds, num_envs]: the trained attacker's value, reduced as the time limit nears."""
        fraction = 1 - self.budget.discount ** (env.horizon - env.step_index)
        return fraction * self.trained.compute_value(env.features).where(env.active, 0)


class PlannerAttacker(SearchAttacker):
    """One step of policy iteration on the trained attacker.

    A plan holds a corner for `plan_every` steps, and then follows the trained attacker; one plan
    follows it throughout. Rewards are undiscounted and stop at the time limit, so the planner can
    delay a failure for as long as that lowers the return, which a discounted learner can't.
    """

    def __call__(self, env: AttackEnv) -> Tensor:
        if env.step_index % self.budget.plan_every == 0:
            self._plan = self._select_plan(env)
        return self._follow_plan(self._plan, env)

    def estimate_cost(self, budget: Budget) -> Cost:
        num_branches = 1 + budget.num_corners
        branch_steps = num_branches * budget.lookahead / budget.plan_every
        return Cost(budget.planner_episodes, 0, num_branches, branch_steps)

    def _select_plan(self, env: AttackEnv) -> Tensor:
        corners = self.sample_corners(env)
        candidates = torch.cat([torch.zeros_like(corners[:, :1]), corners], 1)
        plans = candidates.repeat(1, env.shape[1], 1)
        plan_end = env.step_index + self.budget.plan_every
        branches = env.branch(candidates.shape[1])
        steps = branches.run(
            lambda branch: self._follow_plan(plans * (branch.step_index < plan_end), branch),
            self.budget.lookahead,
        )
        rewards = torch.stack([step.reward for step in steps])
        returns = rewards.double().sum(0) + self.estimate_remaining_return(branches)
        return take_rows(candidates, returns.view(*env.shape, -1).argmin(-1))

    def _follow_plan(self, plan: Tensor, env: AttackEnv) -> Tensor:
        """Zeros in `plan` leave the choice to the trained attacker."""
        return torch.where(plan == 0, self.trained(env), plan)
