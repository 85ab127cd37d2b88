"""The `model` group: how dynamics are learned and calibrated."""

from dataclasses import dataclass, field
from typing import Any

from rhucrl.errors import InputError
from rhucrl.settings.checks import Checks
from rhucrl.settings.derived import DERIVED, Derived
from rhucrl.settings.gp import GPSettings

ACTIVATIONS = ("relu", "hardswish", "silu")
BUILT_IN_MODELS = {  # by import path, since GPyTorch is slow to import
    "ensemble": "rhucrl.models.ensemble:Ensemble",
    "gp": "rhucrl.models.gp:ExactGP",
    "sparse_gp": "rhucrl.models.gp:SparseGP",
}


@dataclass
class EnsembleSettings:
    members: int = 4
    hidden: Derived[list[int]] = DERIVED
    steps: Derived[int] = DERIVED  # of gradient descent, after each episode
    batch_size: Derived[int] = DERIVED
    learning_rate: Derived[float] = DERIVED  # the peak; each fit warms up to it and decays to 0
    weight_decay: Derived[float] = DERIVED  # decoupled, as in AdamW
    layer_norm: Derived[bool] = DERIVED

    def __post_init__(self) -> None:
        checks = Checks(self, "model.ensemble")
        checks.positive("hidden", "steps", "batch_size", "learning_rate")
        checks.not_negative("weight_decay")
        checks.require("2 or more", lambda count: count >= 2, "members")


@dataclass
class ModelSettings:
    name: str = "ensemble"  # or `module:Class`, a subclass of `rhucrl.Model`
    kwargs: dict[str, Any] = field(default_factory=dict)  # for that class
    calibration: str = "empirical"  # or "none"; or, for a GP, "theoretical"
    coverage: float = 0.9  # the fraction of unseen transitions that the intervals should hold
    calibration_episodes: int = 4  # how many of the latest episodes set the scale
    margin: Derived[float] = (
        DERIVED  # how far predictions may leave the data, relative to its range
    )
    epistemic_noise: Derived[float] = DERIVED  # raw σ_e in each rollout step's noise
    activation: str = "hardswish"  # of the ensemble and the survival classifiers
    ensemble: EnsembleSettings = field(default_factory=EnsembleSettings)
    gp: GPSettings = field(default_factory=GPSettings)

    def __post_init__(self) -> None:
        checks = Checks(self, "model")
        if ":" not in self.name:
            checks.one_of("name", BUILT_IN_MODELS)
            if self.kwargs:
                raise InputError(f"model.kwargs is for model=module:Class, not model={self.name}")
        theoretical = [] if self.name == "ensemble" else ["theoretical"]
        checks.one_of("calibration", ["empirical", "none", *theoretical])
        checks.one_of("activation", ACTIVATIONS)
        checks.open_fraction("coverage")
        checks.positive("calibration_episodes")
        checks.not_negative("margin", "epistemic_noise")
