"""Tiny real runs, a toy trainer, and ways to compare what runs leave behind."""

import json
import subprocess
import sys
import time
from pathlib import Path

import torch
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from rhucrl.config.assignments import parse_override
from rhucrl.config.composer import Composer
from rhucrl.runs.progress import Progress
from rhucrl.settings.run import TrainSettings
from rhucrl.training.protocol import Output
from rhucrl.training.train_run import build_trainer, run_training

HERE = Path(__file__).parent
TINY = [f"config={HERE / 'tiny.yaml'}"]
COMPOSER = Composer()


class ToyTrainer:
    """Takes two steps for each episode, and calls `before_step` before each."""

    def __init__(self, settings, task, device, before_step=lambda trainer: None):
        self.settings, self.before_step = settings, before_step
        self.step_count, self.padding, self.failures = 0, torch.zeros(0), {}
        self.extra_metrics = {}

    @property
    def episodes_done(self):
        return self.step_count / 2

    @property
    def finished(self):
        return self.episodes_done >= self.settings.episodes or not self.list_live_seeds()

    def list_live_seeds(self):
        return [seed for seed in self.settings.seeds if seed not in self.failures]

    def advance(self):
        self.before_step(self)
        self.step_count += 1
        self.padding = torch.ones(self.step_count * 10_000)
        row = {
            "episode": self.step_count // 2,
            "env_steps": self.step_count,
            "return": -1 / self.step_count,
        }
        return (
            {}
            if self.step_count % 2
            else dict.fromkeys(self.list_live_seeds(), row | self.extra_metrics)
        )

    def select_policies(self):
        policy = torch.nn.Linear(3, 1, bias=False)
        torch.nn.init.constant_(policy.weight, 1 / self.step_count)
        return {seed: Output(policy, self.step_count) for seed in self.list_live_seeds()}

    def state_dict(self):
        return {"step_count": self.step_count, "padding": self.padding, "failures": self.failures}

    def load_state_dict(self, state):
        vars(self).update(state)

    def close(self):
        pass


def make_tiny_settings(out, *overrides):
    given = [parse_override(text) for text in [*TINY, f"out={out}", *overrides]]
    return COMPOSER.compose_settings(TrainSettings, given)


def train_tiny(out, *overrides, make_trainer=build_trainer):
    settings = make_tiny_settings(out, *overrides)
    return run_training(settings, progress=Progress(False), make_trainer=make_trainer)


def run_at_step(step_count, action):
    return lambda trainer: action(trainer) if trainer.step_count == step_count else None


def train_toy(out, *overrides, before_step=lambda trainer: None):
    return train_tiny(out, *overrides, make_trainer=lambda *given: ToyTrainer(*given, before_step))


def start_command(*arguments, cwd=HERE):
    """From this directory, in which `faulty_envs` can be imported."""
    command = [sys.executable, "-m", "rhucrl", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, cwd=cwd, text=True, start_new_session=True, **pipes)


def wait_for_exit(process):
    output, _ = process.communicate(timeout=600)
    return process.returncode, output


def wait_until(condition, interval=0.02):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(interval)


def read_summary(directory):
    return json.loads((directory / "summary.json").read_text())


def read_metrics(seed_directory):
    rows = map(json.loads, (seed_directory / "metrics.jsonl").read_text().splitlines())
    return [{key: row[key] for key in row if not key.startswith("time/")} for row in rows]


def read_scalars(seed_directory):
    """What TensorBoard reads, from all event files, with nothing purged."""
    return [
        (value.tag, event.step, repr(value.simple_value))
        for path in sorted(seed_directory.glob("events.*"))
        for event in LegacyEventFileLoader(str(path)).Load()
        for value in event.summary.value
        if value.HasField("simple_value") and not value.tag.startswith("time/")
    ]


def read_outcome(directory):
    """All of a run's results, except timings."""
    seeds = sorted(directory.glob("seed_*"))
    assert seeds and read_summary(directory)["status"] == "finished"
    return {
        "seeds": read_summary(directory)["seeds"],
        "metrics": [read_metrics(seed) for seed in seeds],
        "points": [read_scalars(seed) for seed in seeds],
        "policies": [read_weights(seed / "policy.pt2") for seed in seeds],
    }


def read_weights(path):
    program = torch.export.load(path)
    tensors = {**program.state_dict, **program.constants}
    return {name: tensor.detach().numpy().tobytes() for name, tensor in tensors.items()}


def read_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}
