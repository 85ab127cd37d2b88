"""Wall time of each command on environments of unusual shapes, from a shell and from Python.

    python scripts/benchmarks/shapes.py
    python scripts/benchmarks/shapes.py --shapes tiny,wide model=gp adversary=observation

Each run has one episode, and each audit 1% of the default effort.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from timing import measure_seconds

import rhucrl

SHAPES = {  # observation size, horizon, and seconds for each step
    "tiny": (2, 20, 0.0),
    "slow": (2, 20, 0.005),
    "wide": (300, 100, 0.0),
    "long": (2, 10_000, 0.0),
}
TRAIN = "episodes=1", "evaluate=false"
AUDIT = "audit.effort=0.01"


class Diffusion(gym.Env[Any, Any]):
    """A ring of cells, of which the first is heated. The cost is their mean square."""

    def __init__(self, size: int, step_seconds: float) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,))
        self.action_space = gym.spaces.Box(-1, 1, (1,))
        self.size, self.step_seconds, self.gain = size, step_seconds, 0.2

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.np_random.normal(size=self.size).astype(np.float32)
        return self.state, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self.step_seconds:
            time.sleep(self.step_seconds)
        self.state = 0.85 * self.state + 0.1 * np.roll(self.state, 1)
        self.state[0] += self.gain * action[0]
        return self.state, -float(np.square(self.state).mean()), False, False, {}


def run_command(*arguments: str) -> None:
    paths = [str(Path(__file__).resolve().parent), *sys.path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, "-m", "rhucrl", *arguments]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(process.stderr)


def measure_shape(name: str, overrides: list[str]) -> None:
    size, horizon, step_seconds = SHAPES[name]
    kwargs = f"env.kwargs={{size:{size},step_seconds:{step_seconds}}}"
    task = "env=gym", "env.id=shapes:Diffusion-v0", f"env.horizon={horizon}", kwargs, *overrides
    from_python = {
        "train": partial(rhucrl.train, None, *task, *TRAIN, out="b", progress=False),
        "audit": partial(rhucrl.audit, "b", None, AUDIT, out="b_audit", progress=False),
        "report": partial(rhucrl.report, "b", "b_audit", out="b_report"),
    }
    from_shell = {
        "train": ("train", *task, *TRAIN, "out=a"),
        "audit": ("audit", "policy=a", AUDIT, "out=a_audit"),
        "report": ("report", "a", "a_audit", "--out", "a_report"),
    }
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        cells = [
            f"{measure_seconds(partial(run_command, *from_shell[command])):.1f}, "
            f"{measure_seconds(from_python[command]):.1f}"
            for command in from_shell
        ]
        sweep = "train", "-m", *task, *TRAIN, "seed=1,2", "hydra/launcher=joblib", "out=sweep"
        cells.append(f"{measure_seconds(partial(run_command, *sweep)):.1f}")
    print(f"| {name} |", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--shapes", default=",".join(SHAPES), help="separated by commas")
    options = parser.parse_args()
    print("| Shape | `train` | `audit` | `report` | `-m`, two jobs |\n|" + " --- |" * 5)
    for name in options.shapes.split(","):
        measure_shape(name, options.overrides)


if __name__ == "__main__":
    main()
else:
    gym.register("Diffusion-v0", Diffusion)
