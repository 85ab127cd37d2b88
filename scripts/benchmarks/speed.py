"""Time the deep learner beside its peers, in one run, at equal sizes and threads.

    python scripts/benchmarks/speed.py                       # run, update and rlspi
    python scripts/benchmarks/speed.py --device cuda steps cheetah rlspi

run      the default robust run's train_seconds, against 3,400 steps of Stable-Baselines3's SAC
update   one SAC update at HalfCheetah's size, against Stable-Baselines3 and TorchRL
steps    SAC's steps per second on HalfCheetah, for one seed and for eight together
cheetah  RH-UCRL on HalfCheetah with five seeds, extrapolated to 200 episodes
rlspi    the comparisons of rlspi_speed.py

Contenders take turns. Each figure is the median over the repeats, with the range.
"""

import argparse
import itertools
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from peers import stable_baselines, torchrl_update
from timing import measure_seconds

import rhucrl
from rhucrl.config import train_settings
from rhucrl.envs import build_task
from rhucrl.training.deep_trainer import DeepTrainer

CHEETAH_SAC = ["env=half_cheetah", "algorithm=sac", "learner.random_episodes=1"]
FLOAT32 = "learner.mixed_precision=false"
COMPILE = {True: "learner.compile_after=0", False: "learner.compile_after=1e9"}
UPDATES = 100
Timer = Callable[[], float]


def compare(title: str, timers: dict[str, Timer], repeats: int, scale: float = 1) -> None:
    """The first contender is the one that the others are measured against."""
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(repeats)]

    def format_range(values: list[float]) -> str:
        return f"{statistics.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"

    first = next(iter(timers))
    print(f"\n| | {title} | Speed against {first} |\n| --- | --- | --- |")
    for name in timers:
        times = format_range([scale * times[name] for times in rounds])
        ratios = format_range([times[first] / times[name] for times in rounds])
        print(f"| {name} | {times} | {ratios} |")


def start_trainer(overrides: list[str], device: str) -> DeepTrainer:
    """A trainer that has collected its first episode, and is compiled and captured."""
    settings = train_settings(overrides)
    trainer = DeepTrainer(settings, build_task(settings.env), torch.device(device))
    trainer.advance()
    trainer.advance()
    return trainer


def finish_episode(trainer: DeepTrainer) -> None:
    while not trainer.advance():
        pass


def time_run(options: argparse.Namespace) -> None:
    our_seeds, their_seeds = itertools.count(100), itertools.count(100)

    def ours() -> float:
        with tempfile.TemporaryDirectory() as out:
            overrides = f"seed={next(our_seeds)}", f"device={options.device}", "evaluate=false"
            return rhucrl.train("pendulum", *overrides, out=out, progress=False).train_seconds

    def theirs() -> float:
        settings = train_settings(["algorithm=sac", f"seed={next(their_seeds)}"])
        return measure_seconds(lambda: stable_baselines(settings, options.device).learn(3400))

    compare("Seconds", {"Stable-Baselines3": theirs, "rhucrl": ours}, options.repeats)


def time_update(options: argparse.Namespace) -> None:
    settings, device = train_settings(CHEETAH_SAC), options.device
    theirs = stable_baselines(settings, device).learn(110)
    work = {"Stable-Baselines3": partial(theirs.train, UPDATES, settings.learner.batch_size)}
    for compiled in [False, True][: 1 + options.compile]:
        suffix = ", compiled" * compiled
        step = torchrl_update(settings, device, compiled)
        work[f"TorchRL{suffix}"] = lambda step=step: [step() for _ in range(UPDATES)]
        for name, precision in ("float32", [FLOAT32]), ("mixed precision", []):
            ours = start_trainer([*CHEETAH_SAC, *precision, COMPILE[compiled]], device)
            arguments = UPDATES, ours.algorithm.open_streams("benchmark")
            work[f"rhucrl, {name}{suffix}"] = partial(ours.algorithm.update, *arguments)
    for warm_up in work.values():
        warm_up()
    timers = {name: partial(measure_seconds, own, UPDATES) for name, own in work.items()}
    compare("Milliseconds an update", timers, 2 * options.repeats, 1e3)


def time_steps(options: argparse.Namespace) -> None:
    theirs = stable_baselines(train_settings(CHEETAH_SAC), options.device).learn(200)
    more = partial(theirs.learn, 1000, reset_num_timesteps=False)
    timers = {"Stable-Baselines3": partial(measure_seconds, more, 1000)}
    for count in 1, 8:
        overrides = [*CHEETAH_SAC, f"num_seeds={count}", COMPILE[options.compile]]
        ours = start_trainer(overrides, options.device)
        finish_episode(ours)
        timers[f"rhucrl, {count} seed(s)"] = partial(
            measure_seconds, partial(finish_episode, ours), count * ours.task.horizon
        )
    compare("Milliseconds a step", timers, options.repeats, 1e3)


def time_cheetah(options: argparse.Namespace) -> None:
    overrides = ["env=half_cheetah", "num_seeds=5", COMPILE[options.compile]]
    ours = start_trainer(overrides, options.device)
    times = [measure_seconds(partial(finish_episode, ours)) for _ in range(options.episodes)][1:]
    selection = measure_seconds(ours.select_policies)
    total = 200 * statistics.fmean(times) + selection
    print(
        f"\nRH-UCRL on HalfCheetah, 5 seeds: {min(times):.1f} to {max(times):.1f} s an episode and "
        f"{selection:.0f} s for the output rule. Extrapolated from {options.episodes} episodes to "
        f"200: {total / 60:.0f} minutes."
    )


def time_rlspi(options: argparse.Namespace) -> None:
    script = Path(__file__).with_name("rlspi_speed.py")
    subprocess.run([sys.executable, script, *["gpu"] * (options.device != "cpu")], check=True)


def main() -> None:
    parts = {
        part.__name__.removeprefix("time_"): part
        for part in (time_run, time_update, time_steps, time_cheetah, time_rlspi)
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", default=["run", "update", "rlspi"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--compile", action="store_true", help="use torch.compile too")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--episodes", type=int, default=30, help="of cheetah")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"choose from {', '.join(parts)}, not {', '.join(unknown)}")
    print(f"torch {torch.__version__} on {options.device}, {torch.get_num_threads()} threads")
    for part in options.parts:
        parts[part](options)
        sys.stdout.flush()


if __name__ == "__main__":
    main()
