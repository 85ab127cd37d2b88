"""All attackers against a batch of policies, at one strength."""

import logging
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rhucrl.attackers import (
    AttackEnv,
    Attacker,
    Budget,
    EpisodeResults,
    PolicyBatch,
    PolicyEvaluator,
    create_attackers,
    derive_budget,
)
from rhucrl.attackers.budget import MAX_SMALL_OBSERVATION_SIZE
from rhucrl.attackers.grid import GridAttacker
from rhucrl.auditing.scores import Score, score_attackers
from rhucrl.auditing.violations import ViolationEnv, ViolationEvaluator, compute_margin_scale
from rhucrl.envs import Adversary, Task
from rhucrl.errors import InputError
from rhucrl.policy import Policy
from rhucrl.rollout import SimulatorEnv
from rhucrl.settings.audit import BUILT_IN_ATTACKERS, AuditSettings

type ProgressCallback = Callable[[float, str], None]  # the fraction done, and the current stage

MAX_BEAM_ONLY_OBSERVATION_SIZE = 3  # up to which the planner adds nothing to the beam search
PROBE_EPISODES, PROBE_STEPS = 8, 32
RECORDED_EPISODES = 16  # of each attacker, unless a video needs all

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AttackResults:
    """Of one seed at one strength. Mappings are keyed by the attacker's name."""

    adversary: Adversary
    scores: dict[str, Score]
    episodes: dict[str, EpisodeResults]  # without the seed axis
    violated: dict[str, Tensor]  # [episodes], also of the attackers that search for violations
    episode_seeds: Tensor
    reward_floor: Tensor
    details: dict[str, Any]  # JSON values for the summary


class NoAttacker(Attacker):
    def __call__(self, env: AttackEnv) -> Tensor:
        return torch.zeros(*env.shape, env.attack_size)


def derive_audit_budget(task: Task, adversary: Adversary, settings: AuditSettings) -> Budget:
    if task.max_instances == 1:
        settings = replace(settings, parallel=1)
    return derive_budget(settings, task.horizon, task.observation_size, adversary.size)


def create_grid_attacker(adversary: Adversary, settings: AuditSettings) -> GridAttacker:
    width = adversary.high - adversary.low
    fraction = (adversary.nominal - adversary.low) / np.where(width > 0, width, 1)
    nominal = torch.tensor(2 * fraction - 1, dtype=torch.float32).clamp(-1, 1)
    return GridAttacker(nominal, settings.grid_points, settings.episodes_per_point)


def run_attacks(
    policies: Mapping[int, Policy],
    task: Task,
    adversary: Adversary,
    settings: AuditSettings,
    reward_floor: Tensor,
    progress: ProgressCallback,
) -> dict[int, AttackResults]:
    """`reward_floor` [seeds, 1] is the lowest reward known so far, and at most 0."""
    budget, tracker = derive_audit_budget(task, adversary, settings), _StepTracker(progress)
    record_count = budget.scored_episodes if settings.video else RECORDED_EPISODES
    searches_violations = task.limits is not None and adversary.size > 0

    def create_evaluator(
        kind: type[PolicyEvaluator], make_env: Callable[[tuple[int, int]], SimulatorEnv]
    ) -> PolicyEvaluator:
        return kind(
            lambda num_envs: make_env((len(policies), num_envs)),
            PolicyBatch(list(policies.values())),
            list(policies),
            budget,
            tracker.add_steps,
        )

    evaluator = create_evaluator(PolicyEvaluator, partial(SimulatorEnv, task, adversary))
    with closing(evaluator):
        evaluator.reward_floor = reward_floor
        attackers, skipped = _choose_attackers(evaluator, task, adversary, settings)
        steps = {
            name: attacker.estimate_cost(evaluator.budget).count_steps(task.horizon)
            for name, attacker in attackers.items()
        }
        tracker.total = sum(steps.values()) * (1 + searches_violations)
        results = {}
        for name, attacker in attackers.items():
            tracker.start_stage(name, steps[name])
            results[name] = evaluator.run_attacker(name, attacker, record_count)
    violated = {name: result.violated for name, result in results.items()}
    if searches_violations:
        make_env = partial(ViolationEnv, task, adversary, compute_margin_scale(task))
        with closing(create_evaluator(ViolationEvaluator, make_env)) as search:
            for name in (name for name in attackers if name != "random"):
                attacker = (
                    create_grid_attacker(adversary, settings)
                    if name == "grid"
                    else create_attackers([name], settings.kwargs)[name]
                )
                tracker.start_stage(label := f"{name} (limits)", steps[name])
                violated[label] = search.run_attacker(name, attacker).violated
    episode_seeds = evaluator.get_episode_seeds("score", budget.scored_episodes)

    def collect_results(index: int) -> AttackResults:
        details: dict[str, Any] = {"skipped_attackers": skipped}
        if isinstance(grid := attackers.get("grid"), GridAttacker):
            details |= _describe_grid(grid, adversary, index)
        if count := sum(int(result.diverged[index].sum()) for result in results.values()):
            logger.warning("The simulation diverged in %d scored episodes.", count)
            details["diverged_episodes"] = count
        episodes = {
            name: EpisodeResults(*(field[index] for field in result))
            for name, result in results.items()
        }
        scores, floor = score_attackers(results, index), evaluator.reward_floor[index]
        flags = {name: each[index] for name, each in violated.items()}
        return AttackResults(
            adversary, scores, episodes, flags, episode_seeds[index], floor, details
        )

    return {seed: collect_results(index) for index, seed in enumerate(policies)}


def _choose_attackers(
    evaluator: PolicyEvaluator, task: Task, adversary: Adversary, settings: AuditSettings
) -> tuple[dict[str, Attacker], dict[str, str]]:
    """The attackers to run, and the reason for each one that can't run."""
    if adversary.size == 0:
        return {"none": NoAttacker()}, {}
    attackers: dict[str, Attacker] = {}
    names, skipped = settings.attackers, {}
    if adversary.per_episode:
        attackers["grid"] = create_grid_attacker(adversary, settings)
    elif names is None:
        names = _choose_default_attackers(evaluator, task, adversary)
    for name, attacker in create_attackers(names or [], settings.kwargs).items():
        num_branches = attacker.estimate_cost(evaluator.budget).num_branches
        if adversary.per_episode and name in BUILT_IN_ATTACKERS:
            skipped[name] = "the attack is fixed for each episode, so grid replaces it"
        elif num_branches and task.max_instances == 1:
            skipped[name] = "the environment can exist only once at a time"
        elif num_branches and not evaluator.can_restore:
            skipped[name] = "the environment's state can't be saved and restored"
        elif num_branches > evaluator.budget.parallel:
            skipped[name] = f"it needs audit.parallel={num_branches} or more"
        else:
            attackers[name] = attacker
    if not attackers:
        raise InputError(f"none of audit.attackers can run: {skipped}")
    for name, reason in skipped.items():
        logger.warning("The attacker %s is skipped: %s.", name, reason)
    return attackers, skipped


def _choose_default_attackers(
    evaluator: PolicyEvaluator, task: Task, adversary: Adversary
) -> list[str]:
    gradient = ["gradient"] if evaluator.space.direction_size else []
    names = ["constant", "random", "bang_bang", *gradient, "trained"]
    if (
        task.observation_size > MAX_SMALL_OBSERVATION_SIZE
        or adversary.uses_chance
        or not evaluator.can_restore
        or not _is_deterministic(evaluator)
    ):
        return [*names, "planner"]
    is_tiny = task.observation_size <= MAX_BEAM_ONLY_OBSERVATION_SIZE
    return [*names, "beam"] if is_tiny else [*names, "planner", "beam"]


def _is_deterministic(evaluator: PolicyEvaluator) -> bool:
    """Whether episodes and their branches, which have other noise, take the same steps."""
    count = min(PROBE_EPISODES, evaluator.budget.parallel)
    env = evaluator.reset_env(evaluator.get_episode_seeds("probe", count))
    attack = torch.full((*env.shape, env.attack_size), 0.5)
    runs = [each.run(lambda _: attack, PROBE_STEPS) for each in (env, env.branch(1))]
    return all(
        torch.equal(first.next_observation[first.valid], second.next_observation[first.valid])
        and torch.equal(first.reward, second.reward)
        for first, second in zip(*runs, strict=False)
    )


def _describe_grid(grid: GridAttacker, adversary: Adversary, index: int) -> dict[str, Any]:
    names, returns = list(adversary.labels), grid.grid_returns[index]
    worst = adversary.compute_values(grid.worst[index, 0].numpy())
    details: dict[str, Any] = {
        "worst_parameters": dict(zip(names, worst.tolist(), strict=True)),
        "parameter_units": dict(zip(names, adversary.units, strict=True)),
        "grid_minimum": returns.min().item(),
        "grid_mean": returns.mean().item(),
        "episodes_per_point": grid.trials,
        "parameter_curves": {
            name: {
                "values": adversary.compute_values(grid.curves[axis].numpy())[:, axis].tolist(),
                "returns": grid.curve_returns[index, axis].tolist(),
                "nominal": float(adversary.nominal[axis]),
            }
            for axis, name in enumerate(names)
        },
    }
    if len(names) > 1:
        points = adversary.compute_values(grid.grid[index].numpy()).tolist()
        details["parameter_map"] = {"names": names, "points": points, "returns": returns.tolist()}
    return details


class _StepTracker:
    """Turns simulator steps into a fraction of the planned total."""

    def __init__(self, progress: ProgressCallback) -> None:
        self._progress, self._stage = progress, ""
        self.total = self._steps = self._stage_end = 0.0

    def start_stage(self, name: str, planned_steps: float) -> None:
        self._stage, self._steps = name, self._stage_end
        self._stage_end += planned_steps

    def add_steps(self, count: int) -> None:
        if self._stage:
            self._steps = min(self._steps + count, self._stage_end)
            self._progress(self._steps / self.total, self._stage)
