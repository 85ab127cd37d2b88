"""Settings of the Gaussian-process models, `model=gp` and `model=sparse_gp`."""

from dataclasses import dataclass

from rhucrl.settings.checks import Checks


@dataclass
class GPSettings:
    """Lengths and deviations are in standardised units."""

    max_points: int = 10_000  # the most transitions a seed that the exact GP accepts
    rank: int = 128  # basis functions that the exact GP's posterior is projected on for rollouts
    inducing_points: int = 512  # of the sparse GP
    fit_points: int = 400  # size of the random subset that the hyperparameters are fitted on
    fit_steps: int = 15  # L-BFGS evaluations a fit, from the last fit's hyperparameters
    max_lengthscale: float = 50.0
    min_noise: float = 1e-4  # floor of the aleatoric standard deviation
    norm_bound: float = 1.0  # assumed RKHS norm of the true function, for the theoretical scale
    failure_probability: float = 0.1  # of the theoretical confidence intervals

    def __post_init__(self) -> None:
        check = Checks(self, "model.gp")
        check.positive("max_points", "rank", "inducing_points", "fit_points", "fit_steps")
        check.require("1 or more", lambda x: x >= 1, "max_lengthscale")
        check.require("between 0.0001 and 1", lambda x: 1e-4 <= x <= 1, "min_noise")
        check.open_fraction("failure_probability")
        check.not_negative("norm_bound")
