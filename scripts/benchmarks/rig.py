"""Scores on the plants of plants.py when they are treated as real systems.

    python scripts/benchmarks/rig.py logs seed=900     # 30 logs of a mediocre, noisy controller
    python scripts/benchmarks/rig.py trials seed=900   # 3 logs of a poor one, then 15 trials
    python scripts/benchmarks/rig.py limits seed=900   # online, from the poor one as initial_policy

A score is 1 at the best possible worst case, and 0 at that of the best constant action.
"""

import argparse
import tempfile
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from plants import HORIZON, PLANTS, STRENGTH, GridSolver

import rhucrl

NOISE = 0.1  # of the logged controllers, relative to the action's range
# By plant: a feedback law of (x, y, set point), and its poor and its mediocre set point.
CONTROLLERS: dict[str, tuple[Callable[..., Any], float, float]] = {
    "convoy": (lambda x, y, gap: 0.4 * (x - gap) - 1.2 * y, 20, 7),
    "spindle": (lambda x, y, heat: 8 + 0.4 * (heat - y - 0.2 * x), 50, 105),
    "boiler": (lambda x, y, pressure: 0.2 * pressure + 0.3 * (pressure - x) - y, 25, 48),
}
LIMITS = {"convoy": {0: [2, 40]}, "boiler": {0: [-1, 60]}}  # the spindle's is no box


def record_episode(name: str, policy: Any, noise: float, seed: int) -> pd.DataFrame:
    plant, generator, rows = PLANTS[name](), np.random.default_rng(seed), []
    (low, high), (state, _), tripped = plant.action_bounds, plant.reset(seed=seed), False
    while len(rows) < HORIZON and not tripped:
        action = np.clip(policy(state) + noise * (high - low) * generator.normal(), low, high)
        plant.load = generator.uniform(1 - STRENGTH, 1 + STRENGTH)
        next_state, reward, tripped, _, _ = plant.step(action)
        rows.append([*state, *action, plant.load, reward, tripped])
        state = next_state
    rows.append([*state, *[None] * 4])
    return pd.DataFrame(rows, columns=["x", "y", "u", "load", "reward", "tripped"])


def train_on_plant(mode: str, name: str, controller: Any, *overrides: str) -> rhucrl.Result:
    if mode == "limits":
        return rhucrl.train(
            lambda: gym.wrappers.TimeLimit(PLANTS[name](), HORIZON),
            *("episodes=30", "evaluate=false", f"env.limits={LIMITS[name]}", *overrides),
            adversary={"name": "physics", "parameters": ["load"], "strength": STRENGTH},
            initial_policy=controller,
            progress=False,
        )
    data = {
        "observations": ["x", "y"],
        "actions": {"u": PLANTS[name].action_bounds},
        "disturbances": {"load": [1 - STRENGTH, 1 + STRENGTH]},
        "reward": "reward",
        "terminated": "tripped",
    }
    trainer = rhucrl.Trainer("logs", *overrides, data=data, progress=False)
    log_count, trial_count = (30, 0) if mode == "logs" else (3, 15)
    for index in range(log_count + trial_count):
        policy, noise = (controller, NOISE) if index < log_count else (trainer.ask(), 0)
        trainer.tell(record_episode(name, policy, noise, index))
    return trainer.finish()


def measure_plant(mode: str, name: str, overrides: list[str]) -> None:
    law, poor, mediocre = CONTROLLERS[name]

    def control(state: Any) -> Any:
        return law(state[..., :1], state[..., 1:], mediocre if mode == "logs" else poor)

    solver = GridSolver(PLANTS[name])
    baseline = solver.compute_constant_baseline()
    limit = solver.compute_worst_case(solver.find_best_controller())
    with tempfile.TemporaryDirectory() as directory:
        result = train_on_plant(mode, name, control, *overrides, f"out={directory}")
        for seed in result.seeds:
            exact = map(solver.compute_worst_case, (control, result.policy(seed.seed)))
            scores = (
                "" if value is None else f"{(value - baseline) / (limit - baseline):.3f}"
                for value in (*exact, seed.pessimistic_return)
            )
            cells = name, seed.seed, *scores, seed.details.get("training_violations", "")
            print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("mode", choices=["logs", "trials", "limits"])
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--plants", help="separated by commas")
    options = parser.parse_args()
    all_names = LIMITS if options.mode == "limits" else PLANTS
    print(
        "| Plant | Seed | Given | Learned | `pessimistic_return` | Violations |\n|" + " --- |" * 6
    )
    for name in options.plants.split(",") if options.plants else all_names:
        measure_plant(options.mode, name, options.overrides)


if __name__ == "__main__":
    main()
