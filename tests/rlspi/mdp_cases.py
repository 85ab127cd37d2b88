"""Random MDPs, and general-purpose solvers that know the sets by their definitions alone."""

import numpy as np
import torch
from scipy.optimize import linprog, minimize
from scipy.special import rel_entr

import rlspi

DISTRIBUTION_SETS = [
    rlspi.Sphere,
    rlspi.L1Ball,
    rlspi.KLBall,
    rlspi.ChiSquareBall,
    rlspi.Contamination,
]
ALL_SETS = [*DISTRIBUTION_SETS, rlspi.ApproximateSphere]


def create_random_mdp(seed, states=5, actions=2, successors=None, batch=()):
    generator = torch.Generator().manual_seed(seed)
    shape = (*batch, states, actions)
    weights = torch.rand(*shape, states, generator=generator, dtype=torch.float64) ** 2
    weights = (weights + 0.02) * (weights >= weights.topk(successors or states).values[..., -1:])
    rewards = torch.randn(shape, generator=generator, dtype=torch.float64)
    return weights / weights.sum(-1, keepdim=True), rewards


def create_random_values(seed, *shape):
    return 3 * torch.randn(
        shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64
    )


def solve_worst_expectation(set_class, radius, nominal, values):
    """min of Pᵀv over one row's set, by linear programming or SLSQP."""
    if set_class is rlspi.L1Ball:  # P = P° + up − down
        ones = np.ones(len(nominal))
        bounds = [(0, None)] * len(nominal) + [(0, mass) for mass in nominal]
        costs, total, balance = np.r_[values, -values], np.r_[ones, ones], np.r_[ones, -ones]
        return nominal @ values + linprog(costs, [total], [radius], [balance], [0], bounds).fun
    if set_class is rlspi.Contamination:
        bounds = [((1 - radius) * mass, None) for mass in nominal]
        return linprog(values, A_eq=[np.ones(len(nominal))], b_eq=[1], bounds=bounds).fun
    if set_class in (rlspi.KLBall, rlspi.ChiSquareBall):  # both are infinite off the support
        nominal, values = nominal[nominal > 0], values[nominal > 0]
    slack = {
        rlspi.Sphere: lambda p: radius**2 - ((p - nominal) ** 2).sum(),
        rlspi.ApproximateSphere: lambda p: radius**2 - ((p - nominal) ** 2).sum(),
        rlspi.KLBall: lambda p: radius - rel_entr(p, nominal).sum(),
        rlspi.ChiSquareBall: lambda p: radius - ((p - nominal) ** 2 / nominal).sum(),
    }[set_class]
    return minimize(
        lambda p: p @ values,
        nominal,
        jac=lambda p: values,
        method="SLSQP",
        bounds=None if set_class is rlspi.ApproximateSphere else [(1e-14, 1)] * len(nominal),
        constraints=[{"type": "eq", "fun": lambda p: p.sum() - 1}, {"type": "ineq", "fun": slack}],
        options={"ftol": 1e-13, "maxiter": 500},
    ).fun


def compute_reference_action_values(set_class, radius, transitions, rewards, discount, values):
    rows = transitions.flatten(0, 1).numpy()
    least = [solve_worst_expectation(set_class, radius, row, values.numpy()) for row in rows]
    return rewards + discount * torch.tensor(least, dtype=torch.float64).view_as(rewards)
