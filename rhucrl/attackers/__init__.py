"""Every search for a worst case, for audits and for the output rule."""

from rhucrl.attackers.base import Attacker, Cost
from rhucrl.attackers.budget import Budget, derive_budget
from rhucrl.attackers.env import AttackEnv, PolicyBatch
from rhucrl.attackers.evaluator import EpisodeResults, PolicyEvaluator
from rhucrl.attackers.registry import create_attackers

__all__ = [
    "AttackEnv",
    "Attacker",
    "Budget",
    "Cost",
    "EpisodeResults",
    "PolicyBatch",
    "PolicyEvaluator",
    "create_attackers",
    "derive_budget",
]
