"""Does optimism find the sparse pendulum's reward? Trains one algorithm and prints its curve.

    python scripts/benchmarks/swing_up.py algorithm=rhucrl
    python scripts/benchmarks/swing_up.py algorithm=maximin_mb

A policy swings up if, with no adversary, cos θ ≥ 0.9 throughout the last 50 steps.
"""

import argparse

import torch
from curves import Policy, get_latest_policies, run_episodes, wrap_module

from rhucrl.config import train_settings
from rhucrl.envs import Task, build_task
from rhucrl.training.deep_trainer import DeepTrainer


def format_result(task: Task, policy: Policy) -> str:
    [total], observations = run_episodes(task, policy, 1)
    return f"{total:.0f}" + " ↑" * bool(observations[-50:, 0, 0].min() >= 0.9)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    defaults = ["env=sparse_pendulum", "seed=100", "num_seeds=5", "episodes=30"]
    settings = train_settings(defaults + parser.parse_args().overrides)
    task = build_task(settings.env)
    trainer = DeepTrainer(settings, task, torch.device("cpu"))

    def print_row(label: object, policies: list[Policy]) -> None:
        print(
            f"| {label} |",
            " | ".join(format_result(task, own) for own in policies),
            "|",
            flush=True,
        )

    print("Nominal return of each seed; ↑ marks a swing-up.")
    while not trainer.finished:
        if trainer.advance():
            print_row(trainer.episode, get_latest_policies(trainer))
    exported = [output.policy for output in trainer.select_policies().values()]
    print_row("Exported", list(map(wrap_module, exported)))


if __name__ == "__main__":
    main()
