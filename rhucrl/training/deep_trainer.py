"""Online training: collect an episode, refit the model, play the games, and repeat."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rhucrl.algorithms.deep.algorithm import DeepAlgorithm
from rhucrl.algorithms.deep.snapshots import Snapshots
from rhucrl.envs import Adversary, Task, build_adversary
from rhucrl.policies import PolicySource, load_policy
from rhucrl.runs.policies import find_policy_files
from rhucrl.runs.progress import track_progress
from rhucrl.settings.run import TrainSettings
from rhucrl.streams import Streams, derive_seed
from rhucrl.training.collection import collect_episode, count_violations
from rhucrl.training.limits import check_action_space, diagnose_divergence, estimate_memory
from rhucrl.training.predictions import advise_on_history
from rhucrl.training.protocol import Metrics, Output, list_live_seeds
from rhucrl.training.selection import select_agents
from rhucrl.training.shield import Shield

EXTRA_RESETS = 16  # for start states, besides those of the collected episodes
SELECTION_RESETS = 4  # further ones for each episode, which narrow the output rule's estimate


class DeepTrainer:
    """An episode takes several rounds: the first collects, and each later one updates."""

    estimate_memory = staticmethod(estimate_memory)

    def __init__(
        self,
        settings: TrainSettings,
        task: Task,
        device: torch.device,
        initial_policy: PolicySource | None = None,
    ) -> None:
        """`initial_policy` replaces what `settings.initial_policy` names."""
        check_action_space(settings, task)
        if initial_policy is None and (name := settings.initial_policy):
            initial_policy = next(iter(find_policy_files(name, 0).values()), name)
        self._initial_policy = None
        if initial_policy is not None:
            self._initial_policy = load_policy(initial_policy, task, settings.audit)
        self.settings, self.task, self.seeds = settings, task, settings.seeds
        adversary = build_adversary(settings.adversary, task)
        if settings.algorithm.opponent == "none":
            adversary = Adversary(task.actions)
        extra_starts = self._sample_starts("starts", EXTRA_RESETS)
        self.algorithm = DeepAlgorithm(settings, task.spec, adversary, device, extra_starts)

        self.episode = self.round = 0
        self.snapshots: Snapshots | None = None
        self.metrics: dict[str, Tensor] = {}  # [seeds], of the episode under way
        self.failures: dict[int, str] = {}

    @property
    def episodes_done(self) -> float:
        return self.episode + self.round / (self._round_count + 1)

    @property
    def finished(self) -> bool:
        return self.episode >= self.settings.episodes or not list_live_seeds(self)

    @property
    def _update_count(self) -> int:
        return math.ceil(self.algorithm.settings.learner.updates_per_step * self.task.horizon)

    @property
    def _round_count(self) -> int:
        return math.ceil(self._update_count / self.algorithm.settings.learner.round_updates)

    def advance(self) -> dict[int, Metrics]:
        streams = self.algorithm.open_streams("train", self.episode, self.round)
        if self.round == 0:
            self._collect_and_fit(streams)
        else:
            self._run_updates(streams)
        self.round += 1
        return self._end_episode(streams) if self.round > self._round_count else {}

    def select_policies(self) -> dict[int, Output]:
        algorithm, snapshots = self.algorithm, self.snapshots
        if snapshots is None or not list_live_seeds(self):
            return {}
        with track_progress("Fine-tuning", 1.0) as on_progress:
            tuned = algorithm.fine_tune(on_progress)
        if tuned is not None:
            latest = Snapshots.create(tuned, self.episode, None)
            snapshots = snapshots.append(
                latest, snapshots.episode.shape[1] + latest.episode.shape[1]
            )
        count = min(SELECTION_RESETS * self.episode, self.settings.learner.selection.starts)
        starts = self._sample_starts("selection", count)
        indices, returns = select_agents(algorithm, snapshots.weights, starts)
        weights, episodes = snapshots.weights.take(indices), snapshots.episode.gather(1, indices)
        return {
            seed: Output(
                algorithm.export_policy(index, weights),
                len(algorithm.buffer),
                returns[index],
                {"chosen_episode": int(episodes[index]), **self._diagnose_data(index)},
            )
            for index, seed in list_live_seeds(self)
        }

    def _sample_starts(self, purpose: str, count: int) -> Tensor:
        """[seeds, count, obs], from resets alone."""
        seeds = (derive_seed(seed, purpose) for seed in self.seeds)
        starts = [self.task.sample_start_observations(seed, count) for seed in seeds]
        return torch.from_numpy(np.stack(starts))

    def get_current_policies(self) -> dict[int, nn.Module]:
        return {seed: self.algorithm.export_policy(i) for i, seed in list_live_seeds(self)}

    def state_dict(self) -> dict[str, Any]:
        return {
            "episode": self.episode,
            "round": self.round,
            "algorithm": self.algorithm.state_dict(),
            "snapshots": self.snapshots and self.snapshots.state_dict(),
            "metrics": self.metrics,
            "failures": self.failures,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.episode, self.round = state["episode"], state["round"]
        self.algorithm.load_state_dict(state["algorithm"])
        snapshots = state["snapshots"]
        self.snapshots = snapshots and Snapshots.from_state_dict(snapshots, self.algorithm.device)
        self.metrics, self.failures = dict(state["metrics"]), dict(state["failures"])

    def close(self) -> None:
        """Simulators are open only during collection, so there is nothing to release."""

    def _diagnose_data(self, index: int) -> dict[str, Any]:
        details: dict[str, Any] = {}
        if warnings := advise_on_history(self.algorithm, index):
            details["warnings"] = warnings
        if self.task.limits is not None:
            violations, _ = count_violations(self.task.spec, self.algorithm.buffer.transitions)
            details["training_violations"] = int(violations[index])
        return details

    def _add_metrics(self, values: dict[str, Tensor]) -> None:
        for name, value in values.items():
            self.metrics[name] = self.metrics.get(name, 0) + value.cpu()

    @contextmanager
    def _measure_time(self, name: str) -> Iterator[None]:
        start_time = time.perf_counter()
        yield
        self._add_metrics({name: torch.full([len(self.seeds)], time.perf_counter() - start_time)})

    def _collect_and_fit(self, streams: Streams) -> None:
        with self._measure_time("time/collect_seconds"):
            algorithm, episode, shield = self.algorithm, self.episode, None
            if self._initial_policy and Shield.is_needed(algorithm, episode):
                shield = Shield(self._initial_policy, self.task, algorithm, episode)
            transitions, returns = collect_episode(self.task, algorithm, episode, streams, shield)
            if self._initial_policy:
                counts = shield.initial_step_counts if shield else torch.zeros(len(self.seeds))
                self._add_metrics({"initial_policy_rate": counts / self.task.horizon})
            if self.task.limits is not None:
                violations, episode_counts = count_violations(self.task.spec, transitions)
                self._add_metrics({"violation_rate": violations / episode_counts})
            self._add_metrics({"return": returns, "diverged_steps": (~transitions.valid).sum(1)})
        with self._measure_time("time/fit_seconds"):
            self._add_metrics(self.algorithm.add_transitions(transitions, streams))

    def _run_updates(self, streams: Streams) -> None:
        total, round_size = self._update_count, self.algorithm.settings.learner.round_updates
        count = min(round_size, total - (self.round - 1) * round_size)
        with self._measure_time("time/update_seconds"):
            metrics = self.algorithm.update(count, streams)
            self._add_metrics({name: value * count / total for name, value in metrics.items()})

    def _end_episode(self, streams: Streams) -> dict[int, Metrics]:
        self.episode, self.round = self.episode + 1, 0
        values = self.algorithm.estimate_game_values(streams)
        rate = self._update_count / self.metrics["time/update_seconds"]
        self._add_metrics(values | {"time/updates_per_second": rate})
        self._add_snapshot(values.get("pessimistic_value"))
        metrics, self.metrics = self.metrics, {}
        records = {}
        for index, seed in list_live_seeds(self):
            record = {name: values[index].item() for name, values in metrics.items()}
            if diagnosis := diagnose_divergence(self.algorithm, index, record):
                self.failures[seed] = f"diverged in episode {self.episode}: {diagnosis}"
            else:
                counts = {"episode": self.episode, "env_steps": len(self.algorithm.buffer)}
                records[seed] = counts | record
        return records

    def _add_snapshot(self, value: Tensor | None) -> None:
        """Without a pessimistic `value` there is no output rule, so only the latest is kept."""
        latest = Snapshots.create(self.algorithm.learner.get_agent_weights(), self.episode, value)
        capacity = 1 if value is None else self.settings.learner.selection.snapshots
        self.snapshots = self.snapshots.append(latest, capacity) if self.snapshots else latest
