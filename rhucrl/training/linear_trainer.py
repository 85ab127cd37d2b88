"""RLSPI on the nominal simulator: collect, update, evaluate, and keep the best round's policy."""

import time
from contextlib import closing
from typing import Any

import torch
from torch import Tensor, nn

from rhucrl.algorithms.linear.algorithm import LinearAlgorithm
from rhucrl.algorithms.linear.exploration import GREEDY, sample_exploration_plan
from rhucrl.envs import Task, build_adversary
from rhucrl.rollout import SimulatorEnv, Step, compute_mean_return, rollout, stack_steps
from rhucrl.runs.machine import choose_device
from rhucrl.settings.env import AdversarySettings
from rhucrl.settings.run import TrainSettings
from rhucrl.streams import Streams, derive_seed
from rhucrl.training.protocol import Metrics, Output, list_live_seeds

CPU = torch.device("cpu")
INSTANCE_BYTES = 5000  # of a small environment


class LinearTrainer:
    """The adversary takes no part in training: robustness comes from the uncertainty set alone."""

    def __init__(self, settings: TrainSettings, task: Task, device: torch.device) -> None:
        self.settings, self.task, self.seeds = settings, task, settings.seeds
        self.algorithm = _build_algorithm(settings, task, device)
        self.episodes_done = 0
        self.failures: dict[int, str] = {}
        self.env_steps = torch.zeros(len(self.seeds), dtype=torch.long)
        self.best_weights = self.algorithm.weights
        self.best_scores = torch.full((len(self.seeds),), -torch.inf, dtype=torch.float64)

    @staticmethod
    def estimate_memory(settings: TrainSettings, task: Task) -> int:
        """An estimate of the peak, in bytes."""
        linear, device = settings.linear, choose_device(settings.device)
        round_episodes = min(
            max(linear.first_round_episodes, linear.round_episodes), settings.episodes
        )
        stored_episodes = round_episodes if linear.on_policy else settings.episodes
        algorithm = _build_algorithm(settings, task, device)
        step_bytes = 24 * task.observation_size + 100
        env_bytes = INSTANCE_BYTES + task.horizon * step_bytes + 24 * algorithm.features.size
        num_envs = settings.num_seeds * max(round_episodes, linear.selection_episodes)
        return algorithm.estimate_memory(stored_episodes * task.horizon) + num_envs * env_bytes

    @property
    def finished(self) -> bool:
        return self.episodes_done >= self.settings.episodes or not list_live_seeds(self)

    @torch.no_grad()
    def advance(self) -> dict[int, Metrics]:
        """One round."""
        start_time, linear = time.monotonic(), self.settings.linear
        episode_count = linear.round_episodes if self.episodes_done else linear.first_round_episodes
        episode_count = min(episode_count, self.settings.episodes - self.episodes_done)
        columns = {"return": self._collect(episode_count)}
        columns["loss/residual"], failures = self.algorithm.update()
        self._record_failures(failures)
        if linear.selection_episodes:
            columns["greedy_return"] = self._select_best_weights()
        else:
            self.best_weights = self.algorithm.weights
        if linear.on_policy:
            self.algorithm.clear_samples()
        self.episodes_done += episode_count
        columns["env_steps"] = self.env_steps
        common = {
            "episode": self.episodes_done,
            "time/round_seconds": time.monotonic() - start_time,
        }
        return {
            seed: common | {name: column[index].item() for name, column in columns.items()}
            for index, seed in list_live_seeds(self)
        }

    def select_policies(self) -> dict[int, Output]:
        return {
            seed: Output(
                self.algorithm.export_policy(index, self.best_weights), int(self.env_steps[index])
            )
            for index, seed in list_live_seeds(self)
        }

    def get_current_policies(self) -> dict[int, nn.Module]:
        return {seed: self.algorithm.export_policy(index) for index, seed in list_live_seeds(self)}

    def state_dict(self) -> dict[str, Any]:
        return {
            "episodes_done": self.episodes_done,
            "failures": self.failures,
            "env_steps": self.env_steps,
            "best_weights": self.best_weights,
            "best_scores": self.best_scores,
            "algorithm": self.algorithm.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.episodes_done, self.failures = state["episodes_done"], dict(state["failures"])
        self.env_steps = state["env_steps"].cpu()
        self.best_weights = state["best_weights"].cpu()
        self.best_scores = state["best_scores"].cpu()
        self.algorithm.load_state_dict(state["algorithm"])

    def close(self) -> None:
        """No simulator stays open between rounds."""

    def _collect(self, num_envs: int) -> Tensor:
        """Store one horizon of steps from each environment, and return the mean return [seeds]."""
        linear, done = self.settings.linear, self.episodes_done
        plan = sample_exploration_plan(
            Streams(self.seeds, CPU, "explore", done),
            (num_envs, self.task.horizon),
            len(self.algorithm.actions),
            probability=linear.exploration if done else 1.0,
            hold=linear.exploration_hold,
        )
        steps = self._run_episodes(plan, ("collect", done), auto_reset=True)
        flat = Step(*(field.flatten(1, 2) for field in steps))
        self.algorithm.add_transitions(
            flat.observation,
            flat.action,
            flat.reward,
            flat.next_observation,
            flat.terminated,
            flat.valid,
        )
        always_diverged = (~flat.valid.any(-1)).nonzero().flatten().tolist()
        self._record_failures(
            dict.fromkeys(always_diverged, "the simulator diverged at every step")
        )
        return self._compute_score(steps)

    def _select_best_weights(self) -> Tensor:
        """Returns the scores [seeds]. All rounds have the same starts; a tie goes to the later."""
        shape = len(self.seeds), self.settings.linear.selection_episodes, self.task.horizon
        plan = torch.tensor(GREEDY).expand(shape)
        scores = self._compute_score(self._run_episodes(plan, ("select", 0), auto_reset=False))
        improved = (scores >= self.best_scores)[:, None, None]
        self.best_weights = self.algorithm.weights.where(improved, self.best_weights)
        self.best_scores = scores.maximum(self.best_scores)
        return scores

    def _compute_score(self, steps: Step) -> Tensor:
        """A divergence is charged by the lowest reward of all samples, not just of `steps`."""
        penalty = self.algorithm.compute_divergence_reward()[:, None, None]
        charged = steps._replace(reward=torch.where(steps.diverged, penalty, steps.reward))
        return compute_mean_return(charged, self.task.horizon)

    def _run_episodes(self, plan: Tensor, purpose: tuple[str, int], auto_reset: bool) -> Step:
        """Steps [seeds, num_envs, steps] under `plan`, with indices in place of the actions."""
        num_seeds, num_envs, horizon = plan.shape
        resets = torch.tensor(
            [[derive_seed(seed, *purpose, env) for env in range(num_envs)] for seed in self.seeds]
        )
        if self.task.max_instances is None:
            steps = self._run_group(slice(None), plan, resets, auto_reset)
        else:
            groups = [
                (slice(seed, seed + 1), slice(env, env + 1))
                for seed in range(num_seeds)
                for env in range(num_envs)
            ]
            parts = [self._run_group(at[0], plan[at], resets[at], auto_reset) for at in groups]
            fields = (
                torch.cat([_pad_steps(field, horizon) for field in same_fields], dim=1)
                for same_fields in zip(*parts, strict=True)
            )
            steps = Step(*(field[0].unflatten(0, (num_seeds, num_envs)) for field in fields))
        self.env_steps = self.env_steps + (steps.valid | steps.diverged).sum((1, 2))
        return steps

    def _run_group(self, seeds: slice, plan: Tensor, resets: Tensor, auto_reset: bool) -> Step:
        policy, indices = self.algorithm.export_policy(seeds), []
        shape, no_attack = (plan.shape[0], plan.shape[1]), torch.zeros(*plan.shape[:2], 0)

        @torch.inference_mode()  # lowers the overhead of many small operations
        def select_actions(env: SimulatorEnv) -> tuple[Tensor, Tensor]:
            planned = plan[..., env.step_index]
            indices.append(policy.select_index(env.observation).where(planned == GREEDY, planned))
            return policy.actions[indices[-1]], no_attack

        nominal = build_adversary(AdversarySettings(), self.task)
        with closing(SimulatorEnv(self.task, nominal, shape)) as env:
            env.reset(resets)
            steps = stack_steps(rollout(env, select_actions, plan.shape[2], auto_reset))
        return steps._replace(action=torch.stack(indices, dim=2))

    def _record_failures(self, causes: dict[int, str]) -> None:
        for index, cause in causes.items():
            message = f"stopped after episode {self.episodes_done}: {cause}"
            self.failures.setdefault(self.seeds[index], message)


def _build_algorithm(settings: TrainSettings, task: Task, device: torch.device) -> LinearAlgorithm:
    spaces = task.observation_space, task.action_space
    return LinearAlgorithm(settings.linear, *spaces, settings.num_seeds, device)


def _pad_steps(field: Tensor, length: int) -> Tensor:
    """Append zeros along axis 2, which stand for the steps of an inactive environment."""
    padding = field.new_zeros(*field.shape[:2], length - field.shape[2], *field.shape[3:])
    return torch.cat([field, padding], dim=2)
