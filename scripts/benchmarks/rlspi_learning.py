"""Train LSPI and RLSPI on equal data, and print their returns as one parameter changes.

    python scripts/benchmarks/rlspi_learning.py mountain_car
    python scripts/benchmarks/rlspi_learning.py cartpole --methods lspi action_mixing:0.4

All methods have the same starts. ± is the standard error over seeds; gains are paired by seed.
"""

import argparse
import time
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rhucrl.config import train_settings
from rhucrl.envs import build_adversary, build_task
from rhucrl.rollout import SimulatorEnv, rollout
from rhucrl.runs.machine import keep_freed_memory
from rhucrl.settings.env import AdversarySettings
from rhucrl.settings.linear import UNCERTAINTIES
from rhucrl.streams import derive_seed
from rhucrl.training.linear_trainer import LinearTrainer

METHODS = {
    "lspi": ["algorithm=lspi"],
    **{name: [f"linear.uncertainty={name}"] for name in UNCERTAINTIES},
    "on_policy": ["linear.on_policy=true", "linear.exploration=0"],
}


class Study(NamedTuple):
    solved_return: float
    episodes: int  # for each seed and value
    parameters: dict[str, list[float]]


STUDIES = {
    "mountain_car": Study(90, 10, {"power": [4e-4, 5e-4, 6e-4, 7e-4, 8e-4, 9e-4, 1e-3]}),
    "cartpole": Study(
        475,
        10,
        {
            "force_mag": [0.25, 0.5, 1, 175, 200, 250],
            "length": [0.02, 0.025, 3, 5, 10, 20],
        },
    ),
    "frozen_lake": Study(0.7, 300, {"success_rate": [0.2, 0.6], "action_noise": [0.1, 0.3]}),
}


def train(overrides: list[str]) -> tuple[LinearTrainer, float]:
    """The finished trainer, and its CPU seconds."""
    settings = train_settings(overrides)
    task, start = build_task(settings.env), time.process_time()
    trainer = LinearTrainer(settings, task, torch.device("cpu"))
    while not trainer.finished:
        trainer.advance()
    if trainer.failures:
        raise SystemExit(f"{overrides}: {trainer.failures}")
    return trainer, time.process_time() - start


def measure_returns(
    trainer: LinearTrainer, episodes: int, name: str = "", values: tuple[float, ...] = (0,)
) -> Tensor:
    """[seeds, values], with the parameter `name` at each of `values`. No name is nominal."""
    bounds = [min(values), max(values)]
    settings = AdversarySettings("parameter", 1.0, ranges={name: bounds})
    adversary = build_adversary(settings if name else AdversarySettings(), trainer.task)
    shape = len(trainer.seeds), len(values) * episodes
    attacks = torch.tensor(np.interp(values, bounds, [-1, 1]).repeat(episodes))
    attacks = attacks[:, None].expand(*shape, 1)[..., : adversary.size]
    policy = trainer.algorithm.export_policy(slice(None), trainer.best_weights)
    starts = [
        [derive_seed(seed, "benchmark", episode) for episode in range(episodes)] * len(values)
        for seed in trainer.seeds
    ]
    with closing(SimulatorEnv(trainer.task, adversary, shape)) as env:
        env.reset(torch.tensor(starts))
        steps = rollout(env, lambda env: (policy(env.observation), attacks), env.horizon)
        returns = sum((step.reward.double() for step in steps), torch.zeros(shape))
    return returns.unflatten(1, (len(values), episodes)).mean(-1)


def format_mean(per_seed: Tensor, sign: str = "") -> str:
    digits = 3 if 0 < per_seed.abs().max() <= 1 else 1
    error = per_seed.std() / len(per_seed) ** 0.5
    return f"{per_seed.mean():{sign}.{digits}f} ± {error:.{digits}f}"


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(cells) + " |")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("env", choices=STUDIES)
    parser.add_argument(
        "--methods",
        nargs="+",
        default=["lspi", "sphere", "action_mixing"],
        help=f"{', '.join(METHODS)}, or one with :RADIUS; gains are over the first",
    )
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    keep_freed_memory()
    study = STUDIES[arguments.env]
    common = [f"env={arguments.env}", f"seed={arguments.seed}", f"num_seeds={arguments.seeds}"]

    trainers, rows = {}, []
    for method in arguments.methods:
        name, _, radius = method.partition(":")
        overrides = METHODS[name] + ([f"linear.radius={radius}"] if radius else [])
        trainers[method], seconds = train(common + arguments.set + overrides)
        nominal = measure_returns(trainers[method], 2 * study.episodes)[:, 0]
        solved = f"{(nominal >= study.solved_return).sum()} of {len(nominal)}"
        rows.append(
            [method, format_mean(nominal), f"{nominal.min():.4g}", solved, f"{seconds:.0f}"]
        )
    print_table(
        ["", "Nominal", "Worst seed", f"Reach {study.solved_return:g}", "CPU seconds"], rows
    )

    for name, values in study.parameters.items():
        returns = torch.stack(
            [
                measure_returns(each, study.episodes, name, tuple(values))
                for each in trainers.values()
            ]
        )
        means = returns.mean(-1)
        rows = [
            [f"{value:g}", *map(format_mean, returns[..., index])]
            for index, value in enumerate(values)
        ]
        rows.append(["Mean", *map(format_mean, means)])
        rows.append(["Gain", "", *(format_mean(mean - means[0], "+") for mean in means[1:])])
        print_table([f"`{name}`", *trainers], rows)


if __name__ == "__main__":
    main()
