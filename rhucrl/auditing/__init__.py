"""How robust a frozen policy is: several attackers run, and the worst result counts."""

from rhucrl.auditing.evaluation import Evaluation, check_audit, evaluate_policies
from rhucrl.auditing.scores import Score

__all__ = ["Evaluation", "Score", "check_audit", "evaluate_policies"]
