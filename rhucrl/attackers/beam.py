"""A beam search over whole episodes, for small systems with little noise after the reset."""

import torch
from torch import Tensor

from rhucrl.attackers.base import Cost
from rhucrl.attackers.budget import Budget
from rhucrl.attackers.env import AttackEnv
from rhucrl.attackers.planner import SearchAttacker
from rhucrl.nn.rows import take_rows

PATH_TOLERANCE = 0.1  # in standard deviations of each feature along the path
ENDED_DISTANCE = 8.0  # of ended paths from all others, in standard deviations
MAX_DISTANCES = 2**20  # computed at once


class BeamAttacker(SearchAttacker):
    """Forward dynamic programming over the states that the adversary can reach.

    Each path is extended by each corner. Among nearby paths only the one with the lowest expected
    return is kept, so the beam covers the reachable states, and finds attacks that are far from
    the trained attacker's.

    The worst path is then replayed in the scored episode, so that noise in the search can't count
    as damage. While the episode is off that path, the trained attacker plays.
    """

    def __call__(self, env: AttackEnv) -> Tensor:
        if env.step_index == 0:
            self._features, self._attacks = self._search(env)
            self._tolerance = PATH_TOLERANCE * self._features.std(0, correction=0)
            self._action_scale = self._features[..., env.observation.shape[-1] :].abs().amax(0)
        index = min(env.step_index, len(self._features) - 1)
        features = self._features[index]
        env.align_action(features, self._action_scale)
        is_close = (env.features - features).abs() <= self._tolerance
        if env.adversary.perturbs_observations:  # the recorded action responds to the attack
            is_close = is_close[..., : env.observation.shape[-1]]
        return torch.where(is_close.all(-1, keepdim=True), self._attacks[index], self.trained(env))

    def estimate_cost(self, budget: Budget) -> Cost:
        num_branches = budget.beam_width * budget.num_corners
        return Cost(budget.beam_episodes, 0, num_branches, num_branches)

    def _search(self, env: AttackEnv) -> tuple[Tensor, Tensor]:
        """The features and attacks [steps, seeds, num_envs, ...] of each episode's worst path."""
        num_branches = self.estimate_cost(self.budget).num_branches
        paths = env.branch(num_branches)
        rows = torch.arange(paths.shape[1], device=env.device).expand(paths.shape)
        first_rows = rows[:, ::num_branches]
        returns = torch.zeros(paths.shape, dtype=torch.float64, device=env.device)
        # Each path's row in the previous step, its features and its attack.
        history: list[tuple[Tensor, Tensor, Tensor]] = []
        while paths.step_index < env.horizon and (not history or paths.active.any()):
            kept = first_rows[..., None] + self._select_paths(paths, returns, num_branches)
            parents = kept.flatten(1).repeat_interleave(self.budget.num_corners, 1)
            paths.restore(paths, parents)
            returns = returns.gather(1, parents)
            attack = self.sample_corners(env).repeat(1, kept[0].numel(), 1)
            for step in paths.run(lambda _: attack, self.budget.plan_every):  # noqa: B023
                history.append((parents, torch.cat([step.observation, step.action], -1), attack))
                returns, parents = returns + step.reward, rows

        worst, path = first_rows + returns.view(*env.shape, -1).argmin(-1), []
        for parents, features, attack in reversed(history):
            path.append((take_rows(features, worst), take_rows(attack, worst)))
            worst = parents.gather(1, worst)
        path_features, path_attacks = zip(*reversed(path), strict=True)
        return torch.stack(path_features), torch.stack(path_attacks)

    def _select_paths(self, paths: AttackEnv, returns: Tensor, num_branches: int) -> Tensor:
        """[seeds, num_envs, beam_width]: paths farthest from any of lower expected return."""
        expected = (returns + self.estimate_remaining_return(paths)).view(-1, num_branches)
        order = expected.argsort(stable=True)
        states = take_rows(paths.observation.reshape(*order.shape, -1), order)
        active = take_rows(paths.active.view(order.shape), order)[..., None]
        weight = active / active.sum(1, keepdim=True).clamp(min=1).double()
        centered = (states - (weight * states).sum(1, keepdim=True)) * active
        std = (weight * centered.square()).sum(1, keepdim=True).sqrt().clamp(min=1e-300)
        # Ended paths share one point, so that only the lowest of them is kept.
        points = torch.cat([centered / std, ENDED_DISTANCE * ~active], -1).float()
        chunks = points.split(max(1, MAX_DISTANCES // num_branches**2))
        distances = torch.cat([_compute_distance_to_earlier(chunk) for chunk in chunks])
        # Safety limits lie at the boundary of the reachable set, so its extreme points are kept.
        extremes = (points[..., :-1] @ self._get_directions(states.shape[-1]).to(points)).argmax(1)
        distances.scatter_(1, extremes, ENDED_DISTANCE**2 / 2)
        kept = order.gather(1, distances.topk(self.budget.beam_width).indices)
        return kept.view(paths.shape[0], -1, self.budget.beam_width)

    def _get_directions(self, size: int) -> Tensor:
        """[size, n]: the axes and then the diagonals of pairs, for up to a quarter of the beam."""
        axes = torch.eye(size)
        first, second = axes[torch.combinations(torch.arange(size))].unbind(1)
        lines = torch.cat([axes, first + second, first - second])[: self.budget.beam_width // 8]
        return torch.cat([lines, -lines]).T


def _compute_distance_to_earlier(points: Tensor) -> Tensor:
    """The squared distance [batch, n] from each of `points` to the nearest one before it."""
    count, norms = points.shape[1], points.square().sum(-1)
    offset = points.new_full((count, count), torch.inf).triu() + norms[:, None]
    return offset.baddbmm_(points, points.mT, alpha=-2).amin(-1) + norms
