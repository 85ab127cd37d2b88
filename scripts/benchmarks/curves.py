"""Learning curves from fresh seeds: the deterministic policy's nominal return as training goes on.

    python scripts/benchmarks/curves.py --every 4 --sb3 algorithm=sac episodes=20 num_seeds=3
    python scripts/benchmarks/curves.py --every 5 env=hopper episodes=40

Settings are those of `rhucrl train`. Each point is a mean over the same few episodes, for the
latest agent, without the output rule. Cells give the median over seeds, with the range.
"""

import argparse
import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
import torch

from rhucrl.config import train_settings
from rhucrl.envs import Adversary, Array, Simulators, Task, build_task
from rhucrl.runs.machine import choose_device
from rhucrl.settings.run import TrainSettings
from rhucrl.training.deep_trainer import DeepTrainer

Policy = Callable[[Array], Array]


def run_episodes(task: Task, policy: Policy, episodes: int) -> tuple[Array, Array]:
    """Returns [episodes], and observations [steps, episodes, obs], with no adversary."""
    with Simulators(task, Adversary(task.actions), episodes) as simulators:
        observation, observations = simulators.reset(range(10**6, 10**6 + episodes)), []
        totals, active = np.zeros(episodes), np.ones(episodes, bool)
        while active.any():
            step = simulators.step(policy(observation), np.zeros((episodes, 0)), active)
            observation, totals = step.observation, totals + step.reward
            active &= ~(step.terminated | step.truncated)
            observations.append(step.next_observation)
    return totals, np.array(observations)


def wrap_module(module: torch.nn.Module) -> Policy:
    return lambda observation: module(torch.from_numpy(observation).float()).numpy()


def get_latest_policies(trainer: DeepTrainer) -> list[Policy]:
    return list(map(wrap_module, trainer.get_current_policies().values()))


def train_ours(settings: TrainSettings, task: Task, every: int) -> Iterator[list[Policy]]:
    trainer = DeepTrainer(settings, task, choose_device(settings.device))
    while not trainer.finished:
        if trainer.advance() and trainer.episode % every == 0:
            yield get_latest_policies(trainer)
        if trainer.failures:
            raise SystemExit(str(trainer.failures))


def train_peer(settings: TrainSettings, task: Task, every: int) -> Iterator[list[Policy]]:
    from peers import stable_baselines

    models = [stable_baselines(dataclasses.replace(settings, seed=seed)) for seed in settings.seeds]
    for _ in range(settings.episodes // every):
        for model in models:
            model.learn(every * task.horizon, reset_num_timesteps=False)
        yield [lambda x, model=model: model.predict(x, deterministic=True)[0] for model in models]


def format_range(values: list[float]) -> str:
    digits = int(max(map(abs, values)) < 20)
    low, middle, high = (f"{value:.{digits}f}" for value in np.percentile(values, [0, 50, 100]))
    return f"{middle} ({low} to {high})" if len(values) > 1 else middle


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--every", type=int, default=1, help="episodes between two points")
    parser.add_argument("--tests", type=int, default=10, help="episodes behind each point")
    parser.add_argument("--sb3", action="store_true", help="train Stable-Baselines3's SAC beside")
    options = parser.parse_args()
    settings = train_settings(["seed=100", *options.overrides])
    task = build_task(settings.env)
    curves = {settings.algorithm.name: train_ours} | (
        {"Stable-Baselines3": train_peer} if options.sb3 else {}
    )

    print("| Steps |", " | ".join(curves), "|\n|" + " --- |" * (1 + len(curves)))
    points = zip(*(curve(settings, task, options.every) for curve in curves.values()), strict=True)
    for count, point in enumerate(points, 1):
        returns = [
            [run_episodes(task, policy, options.tests)[0].mean() for policy in own] for own in point
        ]
        steps = count * options.every * task.horizon
        print(f"| {steps:,} |", " | ".join(map(format_range, returns)), "|", flush=True)


if __name__ == "__main__":
    main()
