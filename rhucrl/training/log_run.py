"""A training run on logs, which the same command continues when there are new ones."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rhucrl.data.logs import Source, find_log_files, read_logs
from rhucrl.envs import Reward, Termination
from rhucrl.errors import InputError
from rhucrl.runs import machine
from rhucrl.runs.directory import find_run_directory
from rhucrl.runs.fingerprint import Fingerprint, hash_adversaries, hash_model
from rhucrl.runs.progress import Progress
from rhucrl.runs.summary import Summary
from rhucrl.settings.identity import compute_short_hash
from rhucrl.settings.run import TrainSettings
from rhucrl.training import session
from rhucrl.training.limits import estimate_memory
from rhucrl.training.log_trainer import LogTrainer
from rhucrl.training.logged_system import LoggedSystem
from rhucrl.training.train_run import TrainingRun

REWARD_SAMPLE_COUNT = 256  # that the fingerprint records


@contextmanager
def open_log_run(settings: TrainSettings, progress: Progress, **inputs: Any) -> Iterator["LogRun"]:
    """`inputs` are the further arguments of `LogRun`."""
    with session.configure_process(settings, progress):
        yield LogRun(settings, progress, **inputs)


class LogRun(TrainingRun):
    """`episodes` becomes the number of logged episodes, so new logs extend the run."""

    def __init__(
        self,
        settings: TrainSettings,
        progress: Progress,
        frames: Mapping[str, Source] | None = None,
        reward: Reward | None = None,
        terminated: Termination | None = None,
    ) -> None:
        """`frames` are logs besides those in `data.path` and in the run's own `trials`."""
        directory = find_run_directory(settings)
        stored = directory.check_settings(settings)
        sources = {**find_log_files(settings.data.patterns), **(frames or {})}
        sources |= {f"trials/{path.name}": path for path in directory.list_trials()}
        has_data = directory.list_checkpoints() or (stored and stored.seeds)
        fingerprint = directory.read_fingerprint() if has_data else None
        known: dict[str, str] = fingerprint["env"]["logs"] if fingerprint else {}
        advice = f"since {directory.path} learned from it; restore it, or choose another `out`"
        for name in sorted(known.keys() - sources.keys()):
            raise InputError(f"the log {name} was removed {advice}")
        if not sources:
            raise InputError("there are no logs: set data.path, as in data.path='logs/*.csv'")
        logs = read_logs({name: sources[name] for name in [*known, *sources]}, settings.data)
        self._system = LoggedSystem(settings, logs, reward, terminated)
        for name, digest in known.items():
            if self._system.digests[name] != digest:
                raise InputError(f"the log {name} has changed {advice}")
        settings = replace(settings, episodes=len(self._system.episode_ends))
        super().__init__(settings, self._system.task, directory, stored, progress)

    def _build_trainer(self, device: torch.device) -> LogTrainer:
        settings, task = self._settings, self._task
        full_episodes = self._system.episode_ends[-1] // task.horizon + 1
        machine.require_memory(
            estimate_memory(replace(settings, episodes=full_episodes), task), device
        )
        return LogTrainer(settings, self._system, device)

    def _create_summary(self, device: torch.device) -> Summary:
        data = self._settings.data
        digest = compute_short_hash(sorted(self._system.digests.values()))
        summary = session.create_summary(self._settings, digest, device)
        summary.signals = {
            "observations": [{"name": x, "low": None, "high": None} for x in data.observations],
            "actions": [{"name": x, "low": y[0], "high": y[1]} for x, y in data.actions.items()],
        }
        return summary

    def _compute_fingerprint(self) -> Fingerprint:
        rewards = self._system.transitions.reward[0, :REWARD_SAMPLE_COUNT].tolist()
        return {
            "env": {"logs": self._system.digests, "rewards": rewards},
            "model": hash_model(self._settings),
            "adversary": hash_adversaries(self._settings),
        }

    def _describe_change(self, stored: Fingerprint) -> str | None:
        current, rewards = self._compute_fingerprint(), stored["env"]["rewards"]
        if not np.allclose(current["env"]["rewards"][: len(rewards)], rewards, 1e-4, 1e-6):
            return "the reward function has changed"
        changed = (key for key in ("model", "adversary") if stored[key] != current[key])
        return next((f"the code of the {key} has changed" for key in changed), None)

    def _update_fingerprint(self) -> Fingerprint:
        """The new logs join it."""
        return self._compute_fingerprint()

    def _hash_audit_code(self) -> str:
        return ""

    def _list_policy_paths(self, seed: int) -> list[Path]:
        return [*super()._list_policy_paths(seed), self._directory.get_trial_policy_path(seed)]

    def _list_seeds_to_audit(self, entries: Any, episodes: int | None) -> list[int]:
        """An audit needs a simulator."""
        return []
