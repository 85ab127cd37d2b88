"""Time robust dynamic programming beside SciPy and pymdptoolbox.

    python scripts/benchmarks/rlspi_dp.py random --cpu-time   # 1,000,000 states that mix quickly
    python scripts/benchmarks/rlspi_dp.py local --cpu-time    # the same size, mixing slowly
    python scripts/benchmarks/rlspi_dp.py forest dense --cpu-time

Our times run from the arrays to the result, so they include validation and conversion.
"""

import argparse
import resource
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import torch
from rlspi_timing import Contenders, build_parser, compare, run_parts
from torch import Tensor

import rlspi

ACTIONS, SUCCESSORS, DISCOUNT, TOLERANCE, RADIUS = 5, 10, 0.95, 1e-6, 0.2
SOLVERS = rlspi.robust_value_iteration, rlspi.robust_policy_iteration


def create_sparse_mdp(state_count: int, local: bool) -> tuple[scipy.sparse.csr_array, Any]:
    """Successors are uniform over all states, or if `local` within 50 states on a ring."""
    generator, shape = np.random.default_rng(0), (state_count * ACTIONS, SUCCESSORS)
    stride = 10 if local else state_count // SUCCESSORS
    successors = generator.integers(stride, size=shape, dtype=np.int32)
    successors += stride * np.arange(SUCCESSORS, dtype=np.int32)
    if local:
        successors += np.arange(state_count, dtype=np.int32).repeat(ACTIONS)[:, None] - 50
        successors %= state_count
    probabilities = generator.random(shape)
    probabilities /= probabilities.sum(-1, keepdims=True)
    offsets = np.arange(0, probabilities.size + 1, SUCCESSORS, dtype=np.int32)
    entries = probabilities.ravel(), successors.ravel(), offsets
    transitions = scipy.sparse.csr_array(entries, (shape[0], state_count))
    transitions.sum_duplicates()
    return transitions, generator.random((state_count, ACTIONS))


def run_nominal_iteration(transitions: scipy.sparse.csr_array, rewards: Any) -> Tensor:
    values = np.zeros(len(rewards))
    while True:
        action_values = rewards + DISCOUNT * (transitions @ values).reshape(rewards.shape)
        previous, values = values, np.maximum.reduce(list(action_values.T))
        if np.abs(values - previous).max() <= TOLERANCE * (1 - DISCOUNT):
            return torch.from_numpy(values)


def compute_values(solver: Callable[..., rlspi.Solution], *problem: Any) -> Tensor:
    return solver(*problem, tolerance=TOLERANCE).values


def compare_with_scipy(local: bool, options: argparse.Namespace) -> None:
    transitions, rewards = create_sparse_mdp(options.states, local)
    problem = transitions, rewards, DISCOUNT, rlspi.L1Ball(RADIUS, support_only=True)
    contenders: Contenders = {
        "SciPy, nominal value iteration": partial(run_nominal_iteration, transitions, rewards),
        "robust_policy_iteration": partial(compute_values, rlspi.robust_policy_iteration, *problem),
    }
    title = f"{options.states:,} states × {ACTIONS} actions × {SUCCESSORS} successors"
    compare(f"{title}, {'local' if local else 'random'}", contenders, options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"\nPeak memory of the process, input included: {peak / 1e9:.2f} GB")


def compare_with_toolbox(options: argparse.Namespace) -> None:
    """The toolbox's ValueIteration stops when the policy is ε-optimal, before its values are."""
    from mdptoolbox import example, mdp

    def run_toolbox(solver_class: Any, transitions: Any, rewards: Any) -> Tensor:
        solver = solver_class(transitions, rewards, DISCOUNT)
        solver.run()
        return torch.tensor(solver.V, dtype=torch.float64)

    transitions, rewards = example.forest(S=4000)
    problem = transitions.transpose(1, 0, 2), rewards, DISCOUNT, rlspi.L1Ball(0)
    contenders: Contenders = {
        solver.__name__: partial(compute_values, solver, *problem) for solver in SOLVERS
    }
    for solver_class in mdp.ValueIteration, mdp.PolicyIterationModified, mdp.PolicyIteration:
        name = f"pymdptoolbox, {solver_class.__name__}"
        contenders[name] = partial(run_toolbox, solver_class, transitions, rewards)
    compare("The forest with 4,000 states, dense input, radius 0", contenders, options)


def compare_solvers(options: argparse.Namespace) -> None:
    generator = torch.Generator().manual_seed(0)
    dense = torch.rand(1000, 10, 1000, generator=generator, dtype=torch.float64)
    rewards = torch.rand(1000, 10, generator=generator, dtype=torch.float64)
    nearby = (torch.arange(1000)[:, None, None] - torch.arange(1000)).abs() <= 2
    structures = {
        "dense rows": dense,
        "a chain": dense * nearby,
        "dense rows that mix slowly": dense * (1e-5 + nearby),
    }
    for name, weights in structures.items():
        problem = weights / weights.sum(-1, keepdim=True), rewards, 0.99, rlspi.L1Ball(RADIUS)
        contenders: Contenders = {
            solver.__name__: partial(compute_values, solver, *problem) for solver in SOLVERS
        }
        compare(f"L1 radius {RADIUS}, 1,000 states × 10 actions, {name}", contenders, options)


PARTS = {
    "random": partial(compare_with_scipy, False),
    "local": partial(compare_with_scipy, True),
    "forest": compare_with_toolbox,
    "dense": compare_solvers,
}

if __name__ == "__main__":
    parser = build_parser(__doc__, PARTS, default=list(PARTS))
    parser.add_argument("--states", type=int, default=1_000_000, help="of random and local")
    run_parts(PARTS, parser.parse_args())
