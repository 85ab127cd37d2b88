"""How near the default learner comes to the exact optimum on the plants of plants.py.

    python scripts/benchmarks/optimality.py seed=900 num_seeds=3
    python scripts/benchmarks/optimality.py --plants convoy algorithm=maximin_mb evaluate=false

A score is 1 at the best possible worst case, and 0 at that of the best constant action.
"""

import argparse
import tempfile

import gymnasium as gym
from plants import HORIZON, PLANTS, STRENGTH, GridSolver

import rhucrl


def measure_plant(name: str, overrides: list[str]) -> None:
    solver = GridSolver(PLANTS[name])
    baseline = solver.compute_constant_baseline()
    limit = solver.compute_worst_case(solver.find_best_controller())

    def format_score(value: float | None) -> str:
        return "" if value is None else f"{(value - baseline) / (limit - baseline):.3f}"

    with tempfile.TemporaryDirectory() as directory:
        result = rhucrl.train(
            lambda: gym.wrappers.TimeLimit(PLANTS[name](), HORIZON),
            *("episodes=30", *overrides),
            adversary={"name": "physics", "parameters": ["load"], "strength": STRENGTH},
            out=directory,
            progress=False,
        )
        for seed in result.seeds:
            exact = solver.compute_worst_case(result.policy(seed.seed))
            returns = exact, seed.pessimistic_return, seed.robust_return, seed.nominal_return
            cells = (
                f"{name} ({baseline:.1f} to {limit:.1f})",
                seed.seed,
                *map(format_score, returns),
            )
            print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--plants", default=",".join(PLANTS), help="separated by commas")
    options = parser.parse_args()
    print("| Plant | Seed | Exact | `pessimistic_return` | Audit | Nominal |\n|" + " --- |" * 6)
    for name in options.plants.split(","):
        measure_plant(name, options.overrides)


if __name__ == "__main__":
    main()
