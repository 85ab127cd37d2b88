"""Accuracy, CPU time and memory of the GP models, on one core. Errors are in standardised units."""

import argparse
import resource
import time

import gymnasium as gym
import numpy as np
import torch

from rhucrl.models.gp import ExactGP, SparseGP
from rhucrl.settings.gp import GPSettings
from rhucrl.streams import Streams

HELD_OUT = 4000
WARM_UP_POINTS = 1800  # an untimed fit comes first, as an earlier episode's would


def swing_up(observation, noise):
    """Pump energy, then balance; mixed with noise as by `noisy_action` 0.3."""
    cos, sin, speed = observation
    lacking = 3 - speed**2 / 2 - 15 * (cos - 1)
    expected = -(5 * sin + 1.2 * speed) if cos > 0.92 else np.sign(speed) * lacking / 2
    return 0.7 * np.clip(expected, -1, 1) * 2 + 0.3 * noise


def pendulum_row(observation, noise, step):
    action = swing_up(observation, noise)
    following, _, _, truncated, _ = step(action)
    return action, following, following - observation, truncated


def half_cheetah_row(observation, noise, step):
    following, reward, _, truncated, _ = step(noise)
    return noise, following, np.append(following - observation, reward), truncated


TASKS = {"Pendulum-v1": pendulum_row, "HalfCheetah-v5": half_cheetah_row}


def collect(task, points, seed):
    """Inputs and targets [1, points + HELD_OUT, ...], standardised by the first `points`."""
    env = gym.make(task)
    env.action_space.seed(seed)
    observation, _ = env.reset(seed=seed)
    rows = []
    for _ in range(points + HELD_OUT):
        action, following, target, over = TASKS[task](
            observation, env.action_space.sample(), env.step
        )
        rows.append((np.append(observation, action), target))
        observation = env.reset()[0] if over else following
    tables = [torch.tensor(np.array(part), dtype=torch.float32) for part in zip(*rows, strict=True)]
    return [((table - table[:points].mean(0)) / table[:points].std(0))[None] for table in tables]


def cpu_seconds(work, repeats=1):
    start = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - start) / repeats


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def errors(name, mean, targets):
    error = (mean - targets).abs()
    return {f"{name} RMSE": error.square().mean().sqrt(), f"{name} median error": error.median()}


def measure(options, seed):
    kind, points = {"gp": ExactGP, "sparse_gp": SparseGP}[options.model], options.points
    inputs, targets = collect(options.task, points, seed)
    data = inputs[:, :points], targets[:, :points], torch.ones(1, points, dtype=torch.bool)
    queries, answers = inputs[:, points:], targets[:, points:]
    settings, sizes = GPSettings(rank=options.rank), (inputs.shape[-1], targets.shape[-1])
    streams = Streams([seed], torch.device("cpu"))
    model, before = kind(settings, *sizes, streams), peak_megabytes()
    model.fit(*(part[:, :WARM_UP_POINTS] for part in data), streams)
    figures = {"fit (s)": cpu_seconds(lambda: model.fit(*data, streams))}
    if seed == options.seeds[0]:  # the process's peak says nothing about later fits
        figures["memory, measured (MB)"] = peak_megabytes() - before
        figures["memory, stated (MB)"] = kind.estimate_fit_memory(settings, points, *sizes) / 1e6

    def roll():
        prediction = model(queries[:, :256].clone().requires_grad_())
        (prediction.mean + prediction.epistemic).sum().backward()

    roll()
    figures["forward and backward, 256 rows (ms)"] = 1000 * cpu_seconds(roll, 100)
    figures |= errors("forward", model(queries).mean, answers)
    if options.exact:
        figures |= errors("exact", model.posterior(*data, queries).mean, answers)
    linear = torch.linalg.lstsq(*data[:2], driver="gelsd").solution
    return figures | errors("linear regression", queries @ linear, answers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=TASKS, default="Pendulum-v1")
    parser.add_argument("--model", choices=["gp", "sparse_gp"], default="gp")
    parser.add_argument("--points", type=int, default=2000)
    parser.add_argument("--rank", type=int, default=GPSettings.rank)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(100, 105)))
    parser.add_argument("--exact", action="store_true", help="also score gp's full posterior")
    options = parser.parse_args()
    torch.set_num_threads(1)
    runs = [measure(options, seed) for seed in options.seeds]
    print("| | Median | Range |\n| --- | --- | --- |")
    for name in runs[0]:
        values = [float(run[name]) for run in runs if name in run]
        print(f"| {name} | {np.median(values):.3g} | {min(values):.3g} to {max(values):.3g} |")


if __name__ == "__main__":
    main()
