"""Plain data that algorithms and models are built from and trained on."""

from rhucrl.data.spec import EnvSpec
from rhucrl.data.transitions import ReplayBuffer, Transitions

__all__ = ["EnvSpec", "ReplayBuffer", "Transitions"]
