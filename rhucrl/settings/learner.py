"""The `learner` settings, shared by all deep algorithms."""

from dataclasses import dataclass, field

from rhucrl.errors import InputError
from rhucrl.settings.checks import Checks
from rhucrl.settings.derived import DERIVED, Derived
from rhucrl.settings.model import ACTIVATIONS


@dataclass
class SelectionSettings:
    """The output rule."""

    # Its confidence scale. An η that errs the worst way at every step defeats all agents alike
    # unless the model is very good, and the rule would then prefer one that does nothing.
    pessimism: Derived[float] = DERIVED
    snapshots: int = 4  # kept during training
    finalists: Derived[int] = DERIVED  # of those and the fine-tuned agents, that face all attackers
    attack_steps: int = 100_000  # model transitions from which the attacker learns, for each
    starts: int = 128  # model episodes behind `pessimistic_return`

    def __post_init__(self) -> None:
        checks = Checks(self, "learner.selection")
        checks.positive("snapshots", "finalists", "attack_steps", "starts")
        checks.not_negative("pessimism")


@dataclass
class LearnerSettings:
    optimism: Derived[float] = DERIVED  # the optimistic game's scale on the calibrated σ
    pessimism: float = 0.1  # the pessimistic game's
    discount: Derived[float] = DERIVED
    random_episodes: Derived[int] = DERIVED  # played at random, before the agent takes over
    corner_share: float = 0.3  # of real and model episodes meet a constant, extreme attack
    updates_per_step: Derived[float] = DERIVED
    fine_tune_share: float = 1.2  # further updates before the export, relative to those so far
    restarts: Derived[int] = (
        DERIVED  # newly initialised agents that train beside the fine-tuned one
    )
    batch_size: Derived[int] = DERIVED
    learning_rate: Derived[float] = DERIVED
    polyak: float = 0.1  # step of the target critic
    averaging: float = 0.02  # step of the running average of the agent, which is the one exported

    round_updates: Derived[int] = DERIVED  # between two refreshes of the start states
    rollout_steps: int = 4  # of the differentiable model rollout
    imagined_steps: Derived[int] = DERIVED  # of the rollouts that supply its start states
    imagined_rollouts: Derived[int] = DERIVED
    initial_share: Derived[float] = DERIVED  # of those rollouts begin where episodes do
    scattered_share: Derived[float] = DERIVED  # anywhere within `model.margin`; the rest, at data

    agent_hidden: Derived[list[int]] = DERIVED
    adversary_hidden: list[int] = field(default_factory=lambda: [32, 32])  # also η's
    critic_hidden: Derived[list[int]] = DERIVED
    activation: Derived[str] = DERIVED
    critic_layer_norm: bool = True
    agent_entropy: Derived[float] = DERIVED  # the target, for each dimension of the action
    adversary_entropy: float = -1.0
    initial_temperature: float = 0.01  # relative to the standard deviation of values

    mixed_precision: Derived[bool] = DERIVED  # bfloat16 arithmetic, where the hardware has it
    compile_after: int | None = DERIVED  # episodes, so that short runs never wait for the compiler
    selection: SelectionSettings = field(default_factory=SelectionSettings)

    def __post_init__(self) -> None:
        checks = Checks(self, "learner")
        checks.not_negative("optimism", "pessimism", "random_episodes")
        checks.not_negative("fine_tune_share", "restarts", "compile_after")
        checks.open_fraction("discount")
        checks.fraction("corner_share", "initial_share", "scattered_share")
        checks.require("above 0 and at most 1", lambda x: 0 < x <= 1, "polyak", "averaging")
        checks.positive("updates_per_step", "learning_rate", "initial_temperature")
        checks.positive("round_updates", "rollout_steps", "imagined_steps", "imagined_rollouts")
        checks.positive("agent_hidden", "adversary_hidden", "critic_hidden")
        checks.require("2 or more", lambda size: size >= 2, "batch_size")
        checks.require(
            "below log 2, the entropy of a uniform action",
            lambda entropy: entropy < 0.69,
            "agent_entropy",
            "adversary_entropy",
        )
        if self.activation is not None:
            checks.one_of("activation", ACTIVATIONS)
        if (self.initial_share or 0) + (self.scattered_share or 0) > 1:
            raise InputError("learner.initial_share and learner.scattered_share add up to over 1")
