"""The audit of a run's policies, from settings to summary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import torch

from rhucrl.attackers import create_attackers
from rhucrl.auditing.attacks import AttackResults, ProgressCallback, run_attacks
from rhucrl.auditing.recording import describe_episode, describe_limits
from rhucrl.auditing.scores import Score, compute_binomial_interval, compute_minimum_interval
from rhucrl.auditing.strengths import BreakingPoint, find_breaking_point
from rhucrl.envs import Adversary, Task, build_adversary, seed_global_generators
from rhucrl.errors import InputError
from rhucrl.policy import Policy
from rhucrl.settings.audit import BUILT_IN_ATTACKERS, MAX_EPISODES, AuditSettings
from rhucrl.settings.env import AdversarySettings

MAX_BATCHED_SEEDS = 8  # bounds the number of open simulators
NOMINAL_WORK = 0.02  # of scoring without an adversary, relative to attacking at one strength


@dataclass
class Evaluation:
    """What the attackers achieved against one policy. Strength 0 is the nominal system."""

    policy: Policy
    task: Task
    settings: AuditSettings
    strength: float  # the one that `robust` is for
    results: dict[float, AttackResults] = field(default_factory=dict)
    breaking_point: BreakingPoint | None = None

    @property
    def nominal(self) -> Score:
        return self.results[0].scores["none"]

    @property
    def robust(self) -> Score:
        return self.get_scores(self.strength)[self.find_worst_attacker(self.strength)]

    def get_scores(self, strength: float) -> dict[str, Score]:
        """Each attacker's, and the nominal one if the adversary can leave the system nominal."""
        results = self.results[strength]
        if results.adversary.includes_nominal:
            return results.scores | {"none": self.nominal}
        return results.scores

    def find_worst_attacker(self, strength: float) -> str:
        scores = self.get_scores(strength)
        return min(scores, key=lambda name: scores[name].mean)

    def to_summary(self) -> dict[str, Any]:
        results, confidence = self.results[self.strength], self.settings.confidence
        summary = {
            "nominal_return": self.nominal.mean,
            "nominal_interval": list(compute_minimum_interval([self.nominal], confidence)),
            **{f"nominal_{key}": value for key, value in self._describe_rates(0).items()},
            **self._describe_worst_case(self.strength),
            "attackers": {name: score.mean for name, score in results.scores.items()},
            "attacker_episodes": {name: len(each.samples) for name, each in results.scores.items()},
            "scored_episodes": len(self.nominal.samples),
            "confidence": confidence,
            "strength_unit": results.adversary.strength_unit,
            "recorded_episode": self._describe_recorded_episode(),
            **self.results[0].details,
            **results.details,
        }
        summary.pop("nominal_violation_attacker", None)
        if summary["worst_attacker"] == "none" and "worst_parameters" in summary:
            curves = summary["parameter_curves"]
            summary["worst_parameters"] = {name: curve["nominal"] for name, curve in curves.items()}
        if self.settings.strengths or self.settings.threshold is not None:
            summary["strength_curve"] = [
                {"strength": strength, **self._describe_worst_case(strength)}
                for strength in sorted(self.results)
            ]
        if self.settings.threshold is not None:
            point = self.breaking_point
            summary["threshold"] = self.settings.threshold
            summary["breaking_point"] = point and point.strength
            summary["breaking_bracket"] = point and [point.passing, point.failing]
        return summary

    def save_video(self, path: Path) -> None:
        """The scored episode that the worst attacker damaged most, beside the nominal one."""
        from rhucrl.auditing.video import Scene, write_video  # needs an optional extra

        nominal, attacked = self.results[0], self.results[self.strength]
        name, episode = self._find_worst_episode()
        before, after = nominal.episodes["none"], attacked.episodes[name]
        scenes = [
            Scene("nominal", nominal.adversary, before.trajectory[episode]),
            Scene(f"attacker: {name}", attacked.adversary, after.trajectory[episode]),
        ]
        seed = int(nominal.episode_seeds[episode])
        with seed_global_generators(seed):
            write_video(path, self.policy, self.task, scenes, seed)

    def _find_worst_episode(self) -> tuple[str, int]:
        """The worst attacker, and the recorded episode that it damaged most."""
        attacked = self.results[self.strength]
        name = min(attacked.scores, key=lambda name: attacked.scores[name].mean)
        before, after = self.results[0].episodes["none"], attacked.episodes[name]
        count = min(len(before.trajectory), len(after.trajectory))
        return name, int((after.returns[:count] - before.returns[:count]).argmin())

    def _describe_recorded_episode(self) -> dict[str, Any]:
        name, episode = self._find_worst_episode()
        traces = {"nominal": self.results[0].episodes["none"]}
        if self.strength:
            traces["attacked"] = self.results[self.strength].episodes[name]
        return {
            "attacker": name,
            "limits": describe_limits(self.task),
            **{key: describe_episode(self.task, each, episode) for key, each in traces.items()},
        }

    def _describe_worst_case(self, strength: float) -> dict[str, Any]:
        scores, name = self.get_scores(strength), self.find_worst_attacker(strength)
        interval = compute_minimum_interval(scores.values(), self.settings.confidence)
        return {
            "robust_return": scores[name].mean,
            "robust_interval": list(interval),
            "worst_attacker": name,
            **self._describe_rates(strength),
        }

    def _describe_rates(self, strength: float) -> dict[str, Any]:
        """Terminations under the worst attacker, and violations under the one that caused most."""
        name, results = self.find_worst_attacker(strength), self.results[strength]
        episodes = self.results[0 if name == "none" else strength].episodes[name]
        rates = self._describe_rate("termination", episodes.terminated | episodes.diverged)
        if self.task.limits is not None:
            nominal = self.results[0].violated if results.adversary.includes_nominal else {}
            name, violated = max(
                (nominal | results.violated).items(),
                key=lambda item: (int(item[1].sum()) / len(item[1]), len(item[1])),
            )
            rates |= self._describe_rate("violation", violated) | {"violation_attacker": name}
        return rates

    def _describe_rate(self, name: str, flags: torch.Tensor) -> dict[str, Any]:
        count, total = int(flags.sum()), len(flags)
        interval = compute_binomial_interval(count, total, self.settings.confidence)
        return {f"{name}_rate": count / total, f"{name}_interval": list(interval)}


def check_audit(task: Task, adversary: AdversarySettings, settings: AuditSettings) -> None:
    """Refuse at once what `evaluate_policies` or the video would refuse after much work."""
    if settings.strengths and adversary.name == "none":
        raise InputError("audit.strengths needs an adversary, not adversary=none")
    for strength in settings.strengths:
        try:
            build_adversary(adversary.replace_strength(strength), task)
        except InputError as error:
            raise InputError(f"audit.strengths holds {strength:g}, but {error}") from error
    create_attackers(settings.attackers or BUILT_IN_ATTACKERS, settings.kwargs)
    if settings.grid_points or settings.episodes_per_point:
        _check_grid(build_adversary(adversary, task), settings)
    if settings.video:
        from rhucrl.auditing.video import check_video

        check_video(task)


def _check_grid(adversary: Adversary, settings: AuditSettings) -> None:
    if adversary.per_episode:
        side, trials = settings.grid_points or 2, settings.episodes_per_point or 2
        if settings.grid_points and side**adversary.size * trials > MAX_EPISODES:
            raise InputError(
                f"audit.grid_points={side} for {adversary.size} parameters, with {trials} "
                f"episodes a point, exceeds the limit of {MAX_EPISODES:,} episodes"
            )
    elif adversary.size and settings.episodes_per_point:
        raise InputError("audit.episodes_per_point needs a grid, as for adversary=parameter")


def evaluate_policies(
    policies: Mapping[int, Policy],
    task: Task,
    adversary: AdversarySettings,
    settings: AuditSettings,
    progress: ProgressCallback = lambda fraction, stage: None,
) -> dict[int, Evaluation]:
    """Attack each seed's policy, and score it on episodes that no attacker was fitted on."""
    own_strength = 0.0 if adversary.name == "none" else adversary.strength
    strengths = sorted({0.0, own_strength, *settings.strengths})
    evaluations = {
        seed: Evaluation(policy, task, settings, own_strength) for seed, policy in policies.items()
    }
    num_bisections = 0 if settings.threshold is None else settings.bisections
    total_work = len(policies) * (NOMINAL_WORK + len(strengths) - 1 + num_bisections)
    done_work = 0.0

    def attack(seeds: Sequence[int], strength: float) -> None:
        nonlocal done_work
        work = len(seeds) * (1 if strength else NOMINAL_WORK)

        def report(fraction: float, name: str) -> None:
            stage = f"strength {strength:g}: {name}" if strength else "nominal"
            progress(min((done_work + fraction * work) / total_work, 1), stage)

        chosen = adversary.replace_strength(strength) if strength else AdversarySettings()
        floor = torch.zeros(len(seeds), 1)
        if strength:
            floor = torch.stack([evaluations[seed].results[0].reward_floor for seed in seeds])
        batch = {seed: policies[seed] for seed in seeds}
        with seed_global_generators(seeds[0]):
            results = run_attacks(
                batch, task, build_adversary(chosen, task), settings, floor, report
            )
        for seed, result in results.items():
            if not strength and not result.episodes["none"].length.any():
                raise InputError("every episode gives a non-finite observation or reward at step 1")
            evaluations[seed].results[strength] = result
        done_work += work

    def get_robust_return(seed: int, strength: float) -> float:
        if strength not in evaluations[seed].results:
            attack([seed], strength)
        return min(score.mean for score in evaluations[seed].get_scores(strength).values())

    for seeds in batched(policies, 1 if task.max_instances == 1 else MAX_BATCHED_SEEDS):
        for strength in strengths:
            attack(seeds, strength)
    if settings.threshold is not None:
        for seed, evaluation in evaluations.items():
            evaluation.breaking_point = find_breaking_point(
                partial(get_robust_return, seed), strengths, settings.threshold, num_bisections
            )
    progress(1.0, "done")
    return evaluations
