"""Gaussian-process regressors, exact and sparse."""

from rhucrl.models.gp.base import GaussianProcess
from rhucrl.models.gp.exact import ExactGP
from rhucrl.models.gp.sparse import SparseGP

__all__ = ["ExactGP", "GaussianProcess", "SparseGP"]
