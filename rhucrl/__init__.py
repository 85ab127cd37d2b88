"""Robust reinforcement learning: train a controller, audit any policy, report on both."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rhucrl.api import Trainer, audit, export, report, train
    from rhucrl.attackers import Attacker
    from rhucrl.data import ReplayBuffer
    from rhucrl.data.spec import EnvSpec
    from rhucrl.envs import Adversary
    from rhucrl.errors import InputError
    from rhucrl.models import Model
    from rhucrl.policy import Policy
    from rhucrl.results import Result, SeedResult

__all__ = [
    "Adversary",
    "Attacker",
    "EnvSpec",
    "InputError",
    "Model",
    "Policy",
    "ReplayBuffer",
    "Result",
    "SeedResult",
    "Trainer",
    "audit",
    "export",
    "report",
    "train",
]

# Imported on first use, because most need torch, and every `rhucrl.*` import runs this file.
_MODULES = {
    **dict.fromkeys(["Trainer", "audit", "export", "report", "train"], "api"),
    **dict.fromkeys(["Result", "SeedResult"], "results"),
    "Adversary": "envs",
    "Attacker": "attackers",
    "EnvSpec": "data.spec",
    "InputError": "errors",
    "Model": "models",
    "Policy": "policy",
    "ReplayBuffer": "data",
}


def __getattr__(name: str) -> Any:
    if name == "config":
        return importlib.import_module("rhucrl.config")
    if name not in _MODULES:
        raise AttributeError(f"module 'rhucrl' has no attribute {name!r}")
    return getattr(importlib.import_module(f"rhucrl.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
