"""One training run: check everything, train, export, audit, report."""

import pkgutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, cast

import torch
from torch import nn

from rhucrl.envs import Task, seed_global_generators
from rhucrl.errors import InputError
from rhucrl.policies import describe_signals, is_policy_file_intact, load_policy
from rhucrl.results import Result
from rhucrl.runs import events, machine, signals
from rhucrl.runs.checkpoint import Checkpoint, load_checkpoint
from rhucrl.runs.directory import RunDirectory, find_run_directory
from rhucrl.runs.export import export_policy
from rhucrl.runs.fingerprint import (
    Fingerprint,
    compute_env_digest,
    compute_fingerprint,
    describe_change,
    hash_audit_code,
)
from rhucrl.runs.progress import Progress
from rhucrl.runs.summary import Summary, make_seed_entry
from rhucrl.settings.audit import AuditSettings
from rhucrl.settings.run import TrainSettings
from rhucrl.streams import derive_seed
from rhucrl.training import session
from rhucrl.training.loop import Callback, TrainingLoop
from rhucrl.training.protocol import EpisodeTrainer, Output

Entry = dict[str, Any]  # of one seed in the summary
TrainerFactory = Callable[[TrainSettings, Task, torch.device], EpisodeTrainer]

FAMILIES = {  # by name, so that a run imports only its own
    "deep": "rhucrl.training.deep_trainer:DeepTrainer",
    "linear": "rhucrl.training.linear_trainer:LinearTrainer",
}


def build_trainer(
    settings: TrainSettings, task: Task, device: torch.device, **options: Any
) -> EpisodeTrainer:
    trainer_class = pkgutil.resolve_name(FAMILIES[settings.algorithm.family])
    machine.require_memory(trainer_class.estimate_memory(settings, task), device)
    return cast(EpisodeTrainer, trainer_class(settings, task, device, **options))


def run_training(
    settings: TrainSettings,
    task: Task | None = None,
    progress: Progress | None = None,
    make_trainer: TrainerFactory = build_trainer,
    callback: Callback | None = None,
) -> Result:
    """Start, continue or extend the run. Nothing is written until all input has been checked."""
    progress = progress or Progress()
    with session.open_task(settings, task, progress) as task:
        directory = find_run_directory(settings)
        stored = directory.check_settings(settings)
        return TrainingRun(settings, task, directory, stored, progress, make_trainer).run(callback)


class TrainingRun:
    """Brings a directory from its `stored` summary to the results that `settings` asks for.

    Finished results are replaced only once the new ones are complete. Other runs store their
    policies before the audit, so that an interrupted audit loses no training.
    """

    def __init__(
        self,
        settings: TrainSettings,
        task: Task,
        directory: RunDirectory,
        stored: Summary | None,
        progress: Progress,
        make_trainer: TrainerFactory = build_trainer,
    ) -> None:
        """Raises InputError if the directory's data came from another environment."""
        self._settings, self._task, self._directory = settings, task, directory
        self._stored, self._progress, self._make_trainer = stored, progress, make_trainer
        self._stored_entries = {entry["seed"]: entry for entry in stored.seeds} if stored else {}
        self._has_finished_results = bool(stored and stored.status == "finished")
        has_data = bool(self._stored_entries or directory.list_checkpoints())
        self._fingerprint = directory.read_fingerprint() if has_data else None
        if self._fingerprint and (change := self._describe_change(self._fingerprint)):
            raise InputError(
                f"{change} since {directory.path} was trained; undo that, or choose another `out`"
            )

    def is_current(self) -> bool:
        """Whether the stored results are all that the settings ask for."""
        if not (self._has_finished_results and self._has_policies()):
            return False
        return not self._list_seeds_to_audit(self._stored_entries, self._settings.episodes)

    def run(self, callback: Callback | None = None) -> Result:
        if self._stored and self.is_current():
            self._progress.show_message(f"{self._directory.path} is already finished")
            summary = self._stored
        else:
            with self._train(not self._has_policies(), callback) as (loop, summary, fingerprint):
                outputs = self._select_policies(loop, summary) if loop else {}
                self._publish_results(summary, outputs, fingerprint)
        session.ensure_report(self._directory)
        return Result.from_summary(self._directory, summary, self._settings)

    def train_current_policies(self) -> dict[int, nn.Module]:
        """Train and save a checkpoint, but select and publish nothing."""
        with self._train(True, None) as (loop, _, _):
            assert loop
            return loop.trainer.get_current_policies()

    def _build_trainer(self, device: torch.device) -> EpisodeTrainer:
        return self._make_trainer(self._settings, self._task, device)

    def _create_summary(self, device: torch.device) -> Summary:
        session.check_audit(self._settings, self._task)
        summary = session.create_summary(self._settings, compute_env_digest(self._task), device)
        summary.signals = describe_signals(self._task)
        return summary

    def _describe_change(self, stored: Fingerprint) -> str | None:
        return describe_change(stored, self._settings, self._task)

    def _update_fingerprint(self) -> Fingerprint:
        return self._fingerprint or compute_fingerprint(self._settings, self._task)

    def _hash_audit_code(self) -> str:
        return hash_audit_code(self._settings, self._task)

    def _list_policy_paths(self, seed: int) -> list[Path]:
        """The files of `Output.policy` and, if there is one, `Output.trial_policy`."""
        return [self._directory.get_policy_path(seed)]

    @contextmanager
    def _train(
        self, needs_trainer: bool, callback: Callback | None
    ) -> Iterator[tuple[TrainingLoop | None, Summary, Fingerprint]]:
        """The block runs after the training, with the directory still locked."""
        settings, task, directory = self._settings, self._task, self._directory
        start_time = time.monotonic()
        device = machine.choose_device(settings.device)
        summary = self._create_summary(device)
        if self._stored:
            summary.episodes, summary.seeds = self._stored.episodes, self._stored.seeds
            summary.train_seconds = self._stored.train_seconds
        fingerprint = self._update_fingerprint()

        with ExitStack() as stack:
            trainer = self._build_trainer(device) if needs_trainer else None
            if trainer:
                stack.enter_context(closing(trainer))
            stack.enter_context(session.lock_directory(directory, settings, self._stored))
            checkpoint = self._restore_trainer(trainer, device) if trainer else Checkpoint()
            checkpoint.train_seconds += time.monotonic() - start_time
            if not self._has_finished_results:
                stack.enter_context(session.record_status(directory, summary))
            directory.write_settings(settings)
            directory.write_fingerprint(fingerprint)

            loop = None
            if trainer:
                kept_episodes = (self._has_finished_results and summary.episodes) or 0
                loop = TrainingLoop(trainer, settings, task, directory, checkpoint, kept_episodes)
                loop.run(self._progress, callback)
            yield loop, summary, fingerprint

    def _has_policies(self) -> bool:
        """Whether the policies for `settings.episodes` are exported, and their files intact."""
        if not (self._stored and self._stored.seeds):
            return False
        seeds = [entry["seed"] for entry in self._stored.seeds if entry["status"] != "failed"]
        return self._stored.episodes == self._settings.episodes and all(map(self._is_intact, seeds))

    def _is_intact(self, seed: int) -> bool:
        return all(map(is_policy_file_intact, self._list_policy_paths(seed)))

    def _list_seeds_to_audit(self, entries: dict[int, Entry], episodes: int | None) -> list[int]:
        """A stored audit of the same `episodes` is renewed even with `evaluate=false`."""
        was_audited = any(map(_is_audited, self._stored_entries.values()))
        is_renewal = was_audited and self._stored and self._stored.episodes == episodes
        if not (self._settings.evaluate or is_renewal):
            return []
        fingerprint = self._fingerprint
        is_stale = fingerprint and fingerprint.get("audit") != self._hash_audit_code()
        return [
            seed
            for seed, entry in entries.items()
            if entry["status"] != "failed" and (is_stale or not _is_audited(entry))
        ]

    def _restore_trainer(self, trainer: EpisodeTrainer, device: torch.device) -> Checkpoint:
        path, episodes = self._directory.path, self._settings.episodes
        checkpoint = load_checkpoint(self._directory)
        exported = self._stored.episodes if self._stored and self._stored.seeds else 0
        if max(exported or 0, checkpoint.episodes_done if checkpoint else 0) > episodes:
            raise InputError(f"{path} is past episodes={episodes} already; choose another `out`")
        if checkpoint is None:
            self._progress.show_message(f"Training on {device} in {path}")
            return Checkpoint()
        self._progress.show_message(f"Resuming {path} at episode {checkpoint.episodes_done:g}")
        trainer.load_state_dict(checkpoint.trainer_state)
        return checkpoint

    def _select_policies(self, loop: TrainingLoop, summary: Summary) -> dict[int, Output]:
        """Put the seeds' new entries in `summary`, and export the policies that it returns."""
        trainer = loop.trainer
        self._progress.show_message("Choosing and exporting the policy")
        with seed_global_generators(derive_seed(self._settings.seed, "select")):
            outputs = trainer.select_policies()
        trainer.close()  # the audit opens its own simulators
        entries = {
            seed: _make_entry(seed, outputs.get(seed), trainer.failures)
            for seed in self._settings.seeds
        }
        if summary.seeds and summary.episodes == self._settings.episodes and not loop.has_advanced:
            self._reuse_stored_results(entries, outputs)
        else:
            summary.train_seconds = loop.train_seconds
            for seed, stored in self._stored_entries.items():
                earlier = stored.get("earlier_result", {"episodes": summary.episodes, **stored})
                if seed not in outputs and earlier["status"] != "failed":
                    entries[seed]["earlier_result"] = earlier
        self._stage_policies(outputs)
        if not self._has_finished_results:
            self._install_policies(outputs)
        summary.seeds = list(entries.values())
        summary.episodes = self._settings.episodes if trainer.finished else loop.episode_count
        return outputs

    def _reuse_stored_results(self, entries: dict[int, Entry], outputs: dict[int, Output]) -> None:
        """Only damaged policies are exported again, and audited again only if they differ."""
        for seed, stored in self._stored_entries.items():
            known = {key: value for key, value in entries[seed].items() if value is not None}
            if self._is_intact(seed):
                outputs.pop(seed, None)
                entries[seed] = stored
            elif known.items() <= stored.items():
                entries[seed] = stored

    def _publish_results(
        self, summary: Summary, outputs: dict[int, Output], fingerprint: Fingerprint
    ) -> None:
        directory = self._directory
        entries = {entry["seed"]: entry for entry in summary.seeds}
        if not self._has_finished_results:
            directory.write_summary(summary)
        elif all(entry["status"] == "failed" for entry in entries.values()):
            summary.mark_finished()
            self._progress.show_message(f"Every seed failed; {directory.path} keeps its results")
            return

        if seeds := self._list_seeds_to_audit(entries, summary.episodes):
            for seed, values in self._audit_policies(seeds, outputs).items():
                entries[seed] = entries[seed] | values
        summary.seeds = list(entries.values())

        with signals.defer_stop_signals():
            if self._has_finished_results:
                self._install_policies(outputs)
            for seed, entry in entries.items():
                events.end_session(directory.get_seed_directory(seed), entry)
            directory.publish_results(summary)
            directory.write_fingerprint(fingerprint | {"audit": self._hash_audit_code()})

    def _audit_policies(self, seeds: list[int], outputs: dict[int, Output]) -> dict[int, Entry]:
        policies = {
            seed: session.wrap_module(outputs[seed].policy, self._task)
            if seed in outputs
            else load_policy(self._directory.get_policy_path(seed), self._task, AuditSettings())
            for seed in seeds
        }
        return session.audit_policies(policies, self._task, self._settings, self._directory)

    def _stage_policies(self, outputs: dict[int, Output]) -> None:
        """All seeds are exported before any replaces its policy, since an export can fail."""
        for seed, output in outputs.items():
            policies = [each for each in (output.policy, output.trial_policy) if each is not None]
            for policy, path in zip(policies, self._list_policy_paths(seed), strict=True):
                export_policy(policy, self._task.observation_size, _get_staging_path(path))

    def _install_policies(self, outputs: dict[int, Output]) -> None:
        for seed in outputs:
            for path in self._list_policy_paths(seed):
                _get_staging_path(path).replace(path)


def _get_staging_path(path: Path) -> Path:
    return path.with_name(f".staged_{path.name}")


def _is_audited(entry: Entry) -> bool:
    return entry["robust_return"] is not None


def _make_entry(seed: int, output: Output | None, failures: dict[int, str]) -> Entry:
    if output is None:
        return make_seed_entry(seed, status="failed", error=failures[seed])
    return make_seed_entry(
        seed,
        env_steps=output.env_steps,
        pessimistic_return=output.pessimistic_return,
        **output.details,
    )
