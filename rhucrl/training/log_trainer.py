"""Training on logs: fit the model to the new ones, play the games, and export two policies."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rhucrl.algorithms.deep.algorithm import DeepAlgorithm
from rhucrl.algorithms.deep.defaults import apply_defaults, derive_defaults
from rhucrl.data import Transitions
from rhucrl.data.diagnostics import find_rewarded_sides, measure_excitation
from rhucrl.models.world_model import BOUND_WIDTH, LIMIT_OFFSET
from rhucrl.runs.progress import track_progress
from rhucrl.settings.run import TrainSettings
from rhucrl.training import predictions
from rhucrl.training.collection import count_violations
from rhucrl.training.limits import diagnose_divergence
from rhucrl.training.logged_system import LoggedSystem
from rhucrl.training.protocol import Metrics, Output, list_live_seeds
from rhucrl.training.selection import select_agents

FIT_COUNT = 5  # parts of the new data; each calibrates the model before it is learned from
MIN_FIT_STEPS, MAX_FIT_STEPS = 600, 3000
MIN_UPDATES, MAX_UPDATES = 800, 6000  # for all the data, before fine-tuning
MIN_UPDATE_FRACTION = 0.25  # of those, however few of the rows are new
RANGE_MARGIN = 0.05  # by which the exported policy may leave the logged range, relative to it
# In standard deviations. The model's limit is a sigmoid, and with this the range's edge is just
# safe: the optimum may lie there, as it does for a cosine.
EDGE_MARGIN = LIMIT_OFFSET + 7 * BOUND_WIDTH
MIN_EXCITATION = 0.02  # of an input in [-1, 1]


class LogTrainer:
    """The trial policy learns in the first game, and the exported one in the last."""

    def __init__(self, settings: TrainSettings, system: LoggedSystem, device: torch.device) -> None:
        self._system, self.seeds, spec = system, settings.seeds, system.task.spec
        self._row_count = row_count = system.episode_ends[-1]
        defaults = derive_defaults(spec, device)
        update_count = defaults["learner.updates_per_step"] * row_count
        by_data = {
            "learner.updates_per_step": min(max(update_count, MIN_UPDATES), MAX_UPDATES)
            / row_count,
            "model.ensemble.steps": min(max(row_count // FIT_COUNT, MIN_FIT_STEPS), MAX_FIT_STEPS),
        }
        self.algorithm = DeepAlgorithm(
            apply_defaults(settings, by_data), spec, system.adversary, device
        )
        self.failures: dict[int, str] = {}
        self._trained_rows = self._updates_done = 0
        self._metrics: dict[str, Tensor] = {}
        self._errors = torch.zeros(len(settings.seeds), 0)

    @property
    def episodes_done(self) -> float:
        ends = self._system.episode_ends
        done = sum(end <= self._trained_rows for end in ends)
        return done + (len(ends) - done) * self._updates_done / (self._update_count + 1)

    @property
    def finished(self) -> bool:
        return self._trained_rows == self._row_count or not list_live_seeds(self)

    @property
    def _update_count(self) -> int:
        fraction = 1 if self.algorithm.settings.learner.restarts else MIN_UPDATE_FRACTION
        rows = max(self._row_count - self._trained_rows, fraction * self._row_count)
        return math.ceil(self.algorithm.settings.learner.updates_per_step * rows)

    def advance(self) -> dict[int, Metrics]:
        algorithm = self.algorithm
        streams = algorithm.open_streams("train", len(algorithm.buffer), self._updates_done)
        if len(algorithm.buffer) < self._row_count:
            part = self._take_next_part()
            if len(algorithm.buffer):
                self._errors = predictions.compute_prediction_errors(algorithm, part).cpu()
            self._metrics |= algorithm.add_transitions(part, streams)
            if self._trained_rows and algorithm.settings.learner.restarts:
                algorithm.reset_players()  # an agent that the last model misled may never recover
                self._updates_done = 0
            return {}
        remaining = self._update_count - self._updates_done
        count = min(remaining, algorithm.settings.learner.round_updates)
        self._metrics |= algorithm.update(count, streams)
        self._updates_done += count
        if count < remaining:
            return {}
        self._metrics |= algorithm.estimate_game_values(streams)
        return self._end_trial()

    def select_policies(self) -> dict[int, Output]:
        if not list_live_seeds(self):
            return {}
        algorithm, has_limits = self._restrict_to_data(), self.algorithm.spec.limits is not None
        with track_progress("Fine-tuning", 1.0) as on_progress:
            weights = algorithm.fine_tune(on_progress) or algorithm.learner.get_agent_weights()
        indices, returns = select_agents(algorithm, weights)
        weights = weights.take(indices)
        assessments = predictions.assess_agents(algorithm, weights)
        warnings = self._check_identifiability()
        if warnings:
            returns = [None] * len(returns)
        if warnings or not has_limits:
            for assessment in assessments:
                assessment.pop("violation_rate", None)
        shared = {"logged_return": self._system.compute_return()}
        if has_limits:
            shared["logged_violation_rate"] = self._compute_violation_rate(0)
        warnings += predictions.advise_on_history(algorithm, 0)
        return {
            seed: Output(
                algorithm.export_policy(index, weights),
                self._row_count,
                returns[index],
                shared
                | assessments[index]
                | {"prediction_errors": self._errors[index].tolist(), "warnings": warnings},
                trial_policy=self.algorithm.export_policy(index),
            )
            for index, seed in list_live_seeds(self)
        }

    def get_current_policies(self) -> dict[int, nn.Module]:
        return {seed: self.algorithm.export_policy(i) for i, seed in list_live_seeds(self)}

    def state_dict(self) -> dict[str, Any]:
        return {
            "algorithm": self.algorithm.state_dict(),
            "horizon": self.algorithm.spec.horizon,
            "trained_rows": self._trained_rows,
            "updates_done": self._updates_done,
            "metrics": self._metrics,
            "errors": self._errors,
            "failures": self.failures,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["horizon"] != self.algorithm.spec.horizon:  # a new log is the longest so far
            del state["algorithm"]["world_model"]["calibration_window"]
            del state["algorithm"]["defaults"]["learner.discount"]
        self.algorithm.load_state_dict(state["algorithm"])
        self._trained_rows, self._metrics = state["trained_rows"], state["metrics"]
        self._errors, self.failures = state["errors"], state["failures"]
        self._updates_done = min(state["updates_done"], self._update_count - 1)

    def close(self) -> None:
        """There are no simulators to release."""

    def _restrict_to_data(self) -> DeepAlgorithm:
        """The same model with new players, for which leaving the logged range crosses a limit.

        No log shows a trip that lies beyond that range. Where `env.limits` states one, it holds.
        Without any, there is no margin on a side to which the reward would draw the agent.
        """
        source, data = self.algorithm, self._system.transitions
        seen = torch.cat([data.observation[0], data.next_observation[0]]).numpy()
        low, high = seen.min(0), seen.max(0)
        margin = np.where(high > low, RANGE_MARGIN * (high - low), np.inf)
        given_low, given_high = source.spec.limits or (-np.inf, np.inf)
        side = find_rewarded_sides(data.next_observation[0], data.reward[0]).numpy()
        side *= source.spec.limits is None
        edge = EDGE_MARGIN * seen.std(0)
        low = np.where(np.isfinite(given_low), given_low, low - np.where(side < 0, edge, margin))
        high = np.where(
            np.isfinite(given_high), given_high, high + np.where(side > 0, edge, margin)
        )
        spec = replace(source.spec, limits=(low, high))
        algorithm = DeepAlgorithm(source.settings, spec, source.adversary, source.device)
        algorithm.load_state_dict(source.state_dict())
        # The trial policy may be saturated beyond the range, where it would get no gradient.
        algorithm.reset_players()
        return algorithm

    def _take_next_part(self) -> Transitions:
        """Whole episodes, except that a single first one is split to hold out its end."""
        first, ends = len(self.algorithm.buffer), self._system.episode_ends
        ends = [end for end in ends if end > self._trained_rows]
        if len(self._system.episode_ends) == 1:
            ends.insert(0, math.ceil(self._row_count * (1 - 1 / FIT_COUNT)))
        boundaries = ends[:: -math.ceil(len(ends) / FIT_COUNT)]
        rows = slice(first, min(end for end in boundaries if end > first))
        seed_count, device = len(self.algorithm.seeds), self.algorithm.device
        fields = (field[:, rows] for field in self._system.transitions)
        return Transitions(*(x.to(device).repeat_interleave(seed_count, 0) for x in fields))

    def _end_trial(self) -> dict[int, Metrics]:
        shared = {
            "episode": len(self._system.episode_ends),
            "env_steps": self._row_count,
            "return": self._system.compute_return(slice(self._trained_rows, None)),
        }
        if self.algorithm.spec.limits is not None:
            shared["violation_rate"] = self._compute_violation_rate(self._trained_rows)
        self._trained_rows, self._updates_done, records = self._row_count, 0, {}
        for index, seed in list_live_seeds(self):
            record = {name: values[index].item() for name, values in self._metrics.items()}
            if diagnosis := diagnose_divergence(self.algorithm, index, record):
                self.failures[seed] = f"diverged: {diagnosis}"
            else:
                records[seed] = shared | record
        return records

    def _compute_violation_rate(self, first_row: int) -> float:
        data = Transitions(*(field[:, first_row:] for field in self._system.transitions))
        violations, episodes = count_violations(self.algorithm.spec, data)
        return float(violations / episodes)

    def _check_identifiability(self) -> list[str]:
        """A warning that names the logged inputs whose effect can't be told from the state's."""
        data, settings = self._system.transitions, self.algorithm.settings.data
        if self._row_count < predictions.MIN_DIAGNOSIS_ROWS:
            return [f"There is no pessimistic_return: {self._row_count} transitions are too few."]
        names, inputs, unidentified = (
            [*settings.actions, *settings.disturbances],
            data.effect[0],
            [],
        )
        for index, name in enumerate(names):
            others = inputs[:, torch.arange(len(names)) != index]
            state = torch.cat([data.observation[0], others], -1)
            if measure_excitation(state, inputs[:, index, None]) < MIN_EXCITATION:
                unidentified.append(name)
        if not unidentified:
            return []
        return [
            f"There is no pessimistic_return: the logs can't identify the effect of "
            f"{', '.join(unidentified)}, which is constant or follows from the other signals. "
            "Log episodes with random noise added to it."
        ]
