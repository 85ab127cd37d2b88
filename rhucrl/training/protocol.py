"""What a training loop offers to the code that runs, saves and evaluates it."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from torch import nn

Metrics = dict[str, float]


@dataclass(frozen=True)
class Output:
    """What one seed produced.

    `policy` lives on the CPU and is exportable. It maps raw float32 observations [n, obs] to the
    environment's own actions, or with a `state_size` maps `(observation, state)` to
    `(action, next_state)`. `details` are further JSON values for the seed's summary.
    """

    policy: nn.Module
    env_steps: int
    pessimistic_return: float | None = None
    details: dict[str, Any] = field(default_factory=dict)
    trial_policy: nn.Module | None = None  # like `policy`, for the next experiment on a real system


class EpisodeTrainer(Protocol):
    """Trains a batch of seeds in short steps; the state can be saved between any two."""

    seeds: list[int]
    failures: dict[int, str]  # the diagnosis of each seed that has stopped

    @property
    def episodes_done(self) -> float:
        """Progress in the units of `episodes`, with the part of an episode under way."""

    @property
    def finished(self) -> bool: ...

    def advance(self) -> dict[int, Metrics]:
        """Do a few seconds of work. If that ends an episode, return each live seed's metrics."""

    def select_policies(self) -> dict[int, Output]:
        """Apply the output rule to each live seed. The state stays as it is."""

    def get_current_policies(self) -> dict[int, nn.Module]:
        """Each live seed's latest policy, like `Output.policy` but without the output rule."""

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values only, so that it loads with `weights_only`."""

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state`, which may come from another device or a smaller budget."""

    def close(self) -> None:
        """Release the simulators. It may be called twice, and `advance` opens them again."""


def list_live_seeds(trainer: EpisodeTrainer) -> list[tuple[int, int]]:
    """Index in the batch and seed. A failed seed stays in the batch, which has one shape."""
    return [each for each in enumerate(trainer.seeds) if each[1] not in trainer.failures]
