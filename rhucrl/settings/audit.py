"""How hard a frozen policy is attacked, and on how many episodes it is scored."""

from dataclasses import dataclass, field
from typing import Any

from rhucrl.errors import InputError
from rhucrl.settings.checks import Checks

BUILT_IN_ATTACKERS = {
    "constant": "rhucrl.attackers.scripted:ConstantAttacker",
    "random": "rhucrl.attackers.scripted:RandomAttacker",
    "bang_bang": "rhucrl.attackers.scripted:BangBangAttacker",
    "gradient": "rhucrl.attackers.scripted:GradientAttacker",
    "trained": "rhucrl.attackers.q_learning:QLearningAttacker",
    "planner": "rhucrl.attackers.planner:PlannerAttacker",
    "beam": "rhucrl.attackers.beam:BeamAttacker",
}
MAX_EPISODES = 1_000_000
STEP_BUDGETS = (
    *("scoring_steps", "search_steps", "training_steps"),
    *("planner_steps", "beam_steps", "grid_steps"),
)
LIMITS = {
    "effort": 1000,
    **dict.fromkeys(STEP_BUDGETS, 1_000_000_000),
    **dict.fromkeys(("episodes", "training_episodes", "episodes_per_point"), 100_000),
    **dict.fromkeys(("lookahead", "plan_every"), 100_000),
    "parallel": 16_384,
    "updates": 10_000_000,
    "beam_width": 2048,
    "grid_points": 1000,
}


@dataclass
class AuditSettings:
    """Budgets count steps, never seconds, so an audit gives the same result on a busy machine.

    None means that the value is derived from the task.
    """

    attackers: list[str] | None = None  # built-in names, or `module:Class`
    kwargs: dict[str, Any] = field(default_factory=dict)  # attacker's name -> its arguments
    effort: float = 1.0  # multiplies each budget in steps, and `updates`
    confidence: float = 0.95
    parallel: int | None = None  # the most simulators that step together, for each seed

    scoring_steps: int | None = None  # for each attacker
    episodes: int | None = None  # that every attacker is scored on, in place of the step budgets
    search_steps: int = 32_000  # for choosing among an attacker's candidates

    training_steps: int = 100_000
    training_episodes: int | None = None  # in place of `training_steps`; the paper has 200
    updates: int = 4_000
    discount: float = 0.98  # the trained attacker's

    planner_steps: int = 88_000
    lookahead: int | None = None  # steps that the planner looks ahead
    plan_every: int | None = None  # steps between two plans, or two choices of the beam search
    beam_steps: int = 300_000
    beam_width: int | None = None  # paths kept for each episode

    grid_steps: int = 200_000  # for an adversary that is fixed during an episode
    grid_points: int | None = None  # along each parameter
    episodes_per_point: int | None = None  # of the grid, in place of `grid_steps`

    strengths: list[float] = field(default_factory=list)  # further strengths to audit
    threshold: float | None = None  # the return that defines the breaking point
    bisections: int = 2  # further audits that narrow the breaking point down
    video: bool = False
    trust_policy: bool = False  # lets a policy file run code from outside the allowlist
    vec_normalize: str | None = None  # a file, or "none"; by default, the policy's own

    def __post_init__(self) -> None:
        self._check_attackers()
        checks = Checks(self, "audit")
        checks.positive(*LIMITS)
        for name, limit in LIMITS.items():
            scale = self.effort if name in (*STEP_BUDGETS, "updates") else 1
            if (value := getattr(self, name)) and value * scale > limit:
                factor = f" times audit.effort={scale:g}" if scale != 1 else ""
                raise InputError(f"audit.{name}={value:g}{factor} exceeds the limit of {limit:,}")
        checks.open_fraction("confidence", "discount")
        checks.not_negative("strengths")
        checks.require("between 0 and 50", lambda count: 0 <= count <= 50, "bisections")
        checks.require("2 or more", lambda count: count >= 2, "episodes", "grid_points")
        checks.require("finite", lambda _: True, "threshold")
        if self.lookahead and self.plan_every and self.plan_every > self.lookahead:
            raise InputError(
                f"audit.plan_every must be at most audit.lookahead, not {self.plan_every}"
            )

    def _check_attackers(self) -> None:
        names = list(BUILT_IN_ATTACKERS) if self.attackers is None else self.attackers
        if not names or any(name not in BUILT_IN_ATTACKERS and ":" not in name for name in names):
            raise InputError(
                f"audit.attackers must list some of {', '.join(BUILT_IN_ATTACKERS)} "
                f"or module:Class, not {names}"
            )
        if {"planner", "beam"} & set(names):
            names = [*names, "trained"]
        for key, arguments in self.kwargs.items():
            if key not in (*names, *map(get_class_name, names)):
                raise InputError(f"audit.kwargs.{key} names none of audit.attackers: {names}")
            if not isinstance(arguments, dict):
                raise InputError(f"audit.kwargs.{key} must be a mapping, not {arguments!r}")


def get_class_name(attacker_name: str) -> str:
    """`Class` for `module:Class`. It is also a key of `kwargs`, where dots would nest."""
    return attacker_name.replace(":", ".").rpartition(".")[2]
