"""Settings of RLSPI and LSPI."""

import operator
from dataclasses import dataclass
from functools import partial

from rhucrl.errors import InputError
from rhucrl.settings.checks import Checks

FEATURES = ("auto", "tabular", "rbf", "polynomial", "fourier")
UNCERTAINTIES = ("action_mixing", "action_effect", "displacement", "sphere")
MAX_SIZES = {"degree": 100, "steps_per_round": 100_000}  # these cost time rather than memory


@dataclass
class LinearSettings:
    """A round collects some episodes from the nominal simulator, then improves the policy."""

    uncertainty: str = "action_mixing"
    radius: float | None = None  # None: the set's own default. 0 is LSPI.
    discount: float = 0.99
    trace_decay: float = 0.0  # the λ of TD(λ)
    ridge: float | None = None  # None: derived from the features and the discount
    value_cap: float | None = 1.0  # clips values to this many times what the rewards allow

    features: str = "auto"  # tabular for Discrete states, rbf up to 4 dimensions, else fourier
    low: list[float] | None = None  # the box that the features cover. None: the observation
    high: list[float] | None = None  # bounds, or the first round's range where they are infinite
    feature_count: int = 256  # fourier, and roughly that of an rbf grid without `grid_points`
    grid_points: int | None = None  # rbf: centres along each dimension
    width: float = 1.0  # rbf: standard deviation, in grid spacings
    normalize: bool = False  # rbf: features sum to 1, instead of having a constant beside them
    degree: int = 3  # polynomial
    action_levels: int = 3  # Box actions: evenly spaced values along each dimension

    first_round_episodes: int = 5  # with random actions
    round_episodes: int = 5
    steps_per_round: int = 50
    exploration: float = 0.5  # the fraction of steps that take a random action
    exploration_hold: int = 1  # for how many steps a random action is held, on average
    selection_episodes: int = 5  # greedy episodes that score each round. 0: export the last.
    on_policy: bool = False  # the paper's loop: evaluate each policy on its own fresh data

    def __post_init__(self) -> None:
        check = Checks(self, "linear")
        check.one_of("uncertainty", UNCERTAINTIES)
        check.one_of("features", FEATURES)
        check.not_negative("radius", "selection_episodes")
        check.open_fraction("discount")
        check.require("0 or more and below 1", lambda x: 0 <= x < 1, "trace_decay")
        check.positive("ridge", "value_cap", "width", "degree", "feature_count", "exploration_hold")
        check.positive("first_round_episodes", "round_episodes", "steps_per_round")
        check.require("2 or more", lambda x: x >= 2, "grid_points", "action_levels")
        check.require("finite", lambda _: True, "low", "high")
        for name, limit in MAX_SIZES.items():
            check.require(f"at most {limit:,}", partial(operator.ge, limit), name)
        check.fraction("exploration")
        if self.uncertainty == "action_mixing":
            check.fraction("radius")
        self._check_box()

    def _check_box(self) -> None:
        low, high = self.low or [], self.high or []
        if len(low) != len(high) or any(a >= b for a, b in zip(low, high, strict=True)):
            raise InputError("linear.low and linear.high need one length, with each low below high")
