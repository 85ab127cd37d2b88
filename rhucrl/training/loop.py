"""Advancing a trainer, with metrics, checkpoints, periodic evaluation and clean stops."""

import statistics
import time
from collections.abc import Callable

from rhucrl import auditing
from rhucrl.envs import Task, seed_global_generators
from rhucrl.runs import signals
from rhucrl.runs.checkpoint import Checkpoint, save_checkpoint
from rhucrl.runs.directory import RunDirectory
from rhucrl.runs.metrics import MetricsLog
from rhucrl.runs.progress import Progress
from rhucrl.settings.audit import AuditSettings
from rhucrl.settings.run import TrainSettings
from rhucrl.streams import derive_seed
from rhucrl.training.protocol import EpisodeTrainer, Metrics
from rhucrl.training.session import RESUMABLE_NOTE, wrap_module

Callback = Callable[[Metrics], object]  # returns False to stop the training

MAX_CHECKPOINT_INTERVAL_SECONDS = 30  # also within an episode
MAX_CHECKPOINT_TIME_FRACTION = 0.03  # for the further checkpoints at the ends of episodes
ALWAYS_SAVED_EPISODES = 2
QUICK_AUDIT_EFFORT = 0.02  # relative to `audit.effort`
QUICK_AUDIT_EPISODES = 8


class TrainingLoop:
    def __init__(
        self,
        trainer: EpisodeTrainer,
        settings: TrainSettings,
        task: Task,
        directory: RunDirectory,
        checkpoint: Checkpoint,
        finished_episodes: int,
    ) -> None:
        """The metrics files of `finished_episodes` stay until the trainer has done as many."""
        self.trainer, self._settings, self._task = trainer, settings, task
        self._directory, self._finished_episodes = directory, finished_episodes
        self._start_time = time.monotonic() - checkpoint.train_seconds
        self._save_time, self._save_seconds = time.monotonic(), 0.0
        self._logs = {
            seed: MetricsLog(directory.get_seed_directory(seed), checkpoint.metrics.get(seed, []))
            for seed in settings.seeds
        }
        self.has_advanced = False

    @property
    def train_seconds(self) -> float:
        """Over all starts of this run, without evaluations."""
        return time.monotonic() - self._start_time

    @property
    def episode_count(self) -> int:
        return int(self.trainer.episodes_done)

    def run(self, progress: Progress, callback: Callback | None) -> None:
        """Returns when the trainer has finished, or when `callback` has returned False."""
        trainer, episodes = self.trainer, self._settings.episodes
        counter, should_continue = "{n:.1f}/{total} episodes ", True
        with (
            signals.defer_stop_signals() as stop_signals,
            progress.open_bar("Training", episodes, counter, initial=trainer.episodes_done) as bar,
        ):
            self._open_logs()
            while should_continue and not (stop_signals or trainer.finished):
                metrics = self._advance()
                if metrics:
                    mean = statistics.fmean(row["return"] for row in metrics.values())
                    bar.set_postfix_str(f"return {mean:.1f}", refresh=False)
                bar.update(min(trainer.episodes_done, episodes) - bar.n)
                should_continue = not callback or self._call_callback(callback, metrics)
                if trainer.finished or not should_continue or self._is_save_due(bool(metrics)):
                    self._save_checkpoint()
            if stop_signals:
                self._save_checkpoint()
        if not should_continue:  # the policy so far is exported, so its metrics replace any others
            self._finished_episodes = 0
            self._open_logs()

    def _advance(self) -> dict[int, Metrics]:
        # Seeding each step makes a resumed run draw what an uninterrupted one would.
        position = repr(float(self.trainer.episodes_done))
        previous_count, interval = (
            self.episode_count,
            self._settings.evaluation_interval,
        )
        with seed_global_generators(derive_seed(self._settings.seed, "advance", position)):
            metrics = self.trainer.advance()
            if metrics and interval and self.episode_count // interval > previous_count // interval:
                returns = self._evaluate_current_policies()
                metrics = {seed: row | returns[seed] for seed, row in metrics.items()}
        self.has_advanced = True
        for seed, row in metrics.items():
            self._logs[seed].add_row(row)
        self._open_logs()
        return metrics

    def _evaluate_current_policies(self) -> dict[int, Metrics]:
        """A small audit with constant attacks, on the same episodes each time."""
        start_time, settings, task = time.monotonic(), self._settings, self._task
        quick_audit = AuditSettings(
            attackers=["constant"],
            effort=QUICK_AUDIT_EFFORT * settings.audit.effort,
            episodes=QUICK_AUDIT_EPISODES,
        )
        modules = self.trainer.get_current_policies()
        if task.max_instances == 1:
            self.trainer.close()
        policies = {seed: wrap_module(module, task) for seed, module in modules.items()}
        evaluations = auditing.evaluate_policies(policies, task, settings.adversary, quick_audit)
        summaries = {seed: evaluation.to_summary() for seed, evaluation in evaluations.items()}
        seconds = time.monotonic() - start_time
        self._start_time += seconds
        return {
            seed: {
                "eval/nominal_return": summary["nominal_return"],
                "eval/robust_return": summary["robust_return"],
                "time/evaluation_seconds": seconds,
            }
            for seed, summary in summaries.items()
        }

    def _call_callback(self, callback: Callback, metrics: dict[int, Metrics]) -> bool:
        """Whether to continue. If `callback` raises, the episode is saved first."""
        try:
            answers = [callback({"seed": seed, **row}) for seed, row in metrics.items()]
        except Exception as error:
            self._save_checkpoint()
            error.add_note(RESUMABLE_NOTE)
            raise
        return all(answer is None or answer for answer in answers)

    def _open_logs(self) -> None:
        if self.trainer.episodes_done >= self._finished_episodes:
            for seed, log in self._logs.items():
                log.open_files(self._settings, seed)

    def _is_save_due(self, episode_ended: bool) -> bool:
        elapsed = time.monotonic() - self._save_time
        is_cheap = self._save_seconds < MAX_CHECKPOINT_TIME_FRACTION * elapsed
        is_early = self.trainer.episodes_done <= ALWAYS_SAVED_EPISODES
        return elapsed > MAX_CHECKPOINT_INTERVAL_SECONDS or (
            episode_ended and (is_cheap or is_early)
        )

    def _save_checkpoint(self) -> None:
        start_time = time.monotonic()
        checkpoint = Checkpoint(
            trainer_state=self.trainer.state_dict(),
            metrics={seed: log.rows for seed, log in self._logs.items()},
            episodes_done=float(self.trainer.episodes_done),
            train_seconds=self.train_seconds,
        )
        save_checkpoint(self._directory, checkpoint)
        self._save_time = time.monotonic()
        self._save_seconds = self._save_time - start_time
