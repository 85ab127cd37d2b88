"""The worst parameters for a whole episode: a grid with both ends, refined around its minimum."""

import torch
from torch import Tensor

from rhucrl.attackers.base import Cost
from rhucrl.attackers.budget import Budget
from rhucrl.attackers.evaluator import PolicyEvaluator
from rhucrl.attackers.scripted import MIN_TRIALS, ConstantAttacker, sample_grid
from rhucrl.nn.rows import take_rows

REFINEMENTS = 4  # each halves the spacing
FINALISTS = 4
CURVE_POINTS = 9
EPISODES_PER_GRID_POINT = 8  # of the budget, which also pays for the curves and refinements
MAX_DERIVED_GRID_SIZE = 1024


class GridAttacker(ConstantAttacker):
    """`nominal` [size] is the attack nearest to the nominal system.

    An explicit `side` or `episodes_per_point` is used exactly; None is derived from the budget.
    """

    curves: Tensor  # [size, points, size]: one parameter varies, and the others are nominal
    curve_returns: Tensor  # [seeds, size, points]
    grid: Tensor  # [seeds, points, size]
    grid_returns: Tensor  # [seeds, points]

    def __init__(self, nominal: Tensor, side: int | None, episodes_per_point: int | None) -> None:
        self._side, self._episodes_per_point = side, episodes_per_point
        is_varied = torch.eye(len(nominal), dtype=torch.bool)[:, None]
        levels = torch.linspace(-1, 1, side or CURVE_POINTS)
        self.curves = torch.where(is_varied, levels[:, None], nominal)

    def fit(self, evaluator: PolicyEvaluator) -> None:
        size, num_seeds = evaluator.attack_size, len(evaluator.seeds)
        side, grid_size, self.trials, _ = self._plan_search(evaluator.budget)
        seeds = evaluator.get_episode_seeds("grid", self.trials)
        self.grid = points = sample_grid(size, side, grid_size, evaluator.create_streams("grid"))
        if size > 1:  # otherwise the grid is the curve
            curve_points = self.curves.flatten(0, 1).to(points).expand(num_seeds, -1, -1)
            points = torch.cat([points, curve_points], 1)
        returns = self.evaluate_candidates(evaluator, points, seeds)
        self.grid_returns = returns[:, :grid_size]
        self.curve_returns = returns[:, -size * self.curves.shape[1] :].unflatten(1, (size, -1))

        moves = torch.cat([torch.eye(size), -torch.eye(size)]).to(points) / (side - 1)
        for level in range(REFINEMENTS):
            minimum = take_rows(points, returns.argmin(1, keepdim=True))
            neighbors = (minimum + moves / 2**level).clamp(-1, 1)
            points = torch.cat([points, neighbors], 1)
            returns = torch.cat([returns, self.evaluate_candidates(evaluator, neighbors, seeds)], 1)
        # Few trials can't rank close points, so the lowest are compared again on new episodes.
        self.select_worst(evaluator, _take_distinct(take_rows(points, returns.argsort(1))))

    def estimate_cost(self, budget: Budget) -> Cost:
        *_, trials, num_points = self._plan_search(budget)
        episodes = trials * num_points + budget.search_episodes
        return Cost(budget.scored_episodes, episodes * budget.horizon)

    def _plan_search(self, budget: Budget) -> tuple[int, int, int, int]:
        """The grid's side and size, the episodes for each point, and the total of points."""
        size, side, _ = self.curves.shape
        num_points = (size > 1) * size * side + REFINEMENTS * 2 * size
        grid_size = side**size
        if self._side is None and size > 1:
            affordable = min(budget.grid_episodes / EPISODES_PER_GRID_POINT, MAX_DERIVED_GRID_SIZE)
            side = min(max(2, round(affordable ** (1 / size))), side)
            grid_size = min(side**size, max(16, round(4 * affordable)))
        num_points += grid_size
        trials = self._episodes_per_point or max(MIN_TRIALS, budget.grid_episodes // num_points)
        return side, grid_size, trials, num_points


def _take_distinct(points: Tensor) -> Tensor:
    """The first FINALISTS distinct rows of each seed. Clamped refinements repeat points."""
    distinct = (list(dict.fromkeys(map(tuple, rows))) for rows in points.tolist())
    return points.new_tensor([(rows + rows)[:FINALISTS] for rows in distinct])
