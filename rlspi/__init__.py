"""Robust least squares policy iteration, and robust dynamic programming for sparse MDPs, in torch.

After Panaganti and Kalathil, "Robust Reinforcement Learning using Least Squares Policy Iteration
with Provable Performance Guarantees", ICML 2021.
"""

from rlspi.bounds import (
    contraction_coefficient,
    evaluation_error_bound,
    iteration_error_bound,
    least_domination,
    steady_state,
)
from rlspi.errors import BoundDoesNotApplyError, ConvergenceError, DivergenceError
from rlspi.linear.evaluation import RLSPE
from rlspi.linear.features import Features, Polynomial, RandomFourier, RBFGrid, Tabular
from rlspi.linear.iteration import RLSPI
from rlspi.linear.sets import ActionEffect, ActionMixing, Displacement, SampledSet, SampledSphere
from rlspi.linear.transitions import Transitions
from rlspi.tabular.counts import Estimate, from_counts
from rlspi.tabular.mdp import RobustMDP
from rlspi.tabular.s_rectangular import SRectangularL1Ball
from rlspi.tabular.sets import (
    ApproximateSphere,
    ChiSquareBall,
    Contamination,
    Interval,
    KLBall,
    L1Ball,
    RowSet,
    Sphere,
    WeightedL1Ball,
)
from rlspi.tabular.solvers import (
    Solution,
    robust_backward_induction,
    robust_policy_evaluation,
    robust_policy_iteration,
    robust_value_iteration,
)
from rlspi.tabular.td_lambda import approximate_robust_td_lambda, robust_td_lambda

__all__ = [
    "RLSPE",
    "RLSPI",
    "ActionEffect",
    "ActionMixing",
    "ApproximateSphere",
    "BoundDoesNotApplyError",
    "ChiSquareBall",
    "Contamination",
    "ConvergenceError",
    "Displacement",
    "DivergenceError",
    "Estimate",
    "Features",
    "Interval",
    "KLBall",
    "L1Ball",
    "Polynomial",
    "RBFGrid",
    "RandomFourier",
    "RobustMDP",
    "RowSet",
    "SRectangularL1Ball",
    "SampledSet",
    "SampledSphere",
    "Solution",
    "Sphere",
    "Tabular",
    "Transitions",
    "WeightedL1Ball",
    "approximate_robust_td_lambda",
    "contraction_coefficient",
    "evaluation_error_bound",
    "from_counts",
    "iteration_error_bound",
    "least_domination",
    "robust_backward_induction",
    "robust_policy_evaluation",
    "robust_policy_iteration",
    "robust_td_lambda",
    "robust_value_iteration",
    "steady_state",
]
