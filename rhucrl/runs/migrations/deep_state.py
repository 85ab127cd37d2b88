"""Upgrades of the deep trainer's `state_dict`."""

from typing import Any

import torch
from torch import Tensor

SCALER_NAMES = {"mean": "mean", "spread": "std", "divisor": "divisor"}
# Format 1 stored attribute paths. The optimiser's groups were numbered in the order of these five.
OPTIMIZED_NAMES = {
    "objective.critics.network.weights": "critics",
    "objective.players.agent.weights": "agent",
    "objective.players.adversary.weights": "adversary",
    "objective.players.eta.weights": "eta",
    "objective.log_temperature": "temperature",
}
LEARNER_NAMES = OPTIMIZED_NAMES | {
    "objective.log_temperature": "log_temperature",
    "average_agent": "average_agent",
    "objective.critics.target": "target_critics",
    "objective.critics.mean": "value_mean",
    "objective.critics.spread": "value_std",
    **{
        f"objective.players.scaler.{old}": f"observation_{new}" for old, new in SCALER_NAMES.items()
    },
}
WORLD_MODEL_NAMES = {
    **{f"world.{name}": name for name in ("half_width", "noise_width", "low", "high")},
    **{f"world.inputs.{old}": f"input_{new}" for old, new in SCALER_NAMES.items()},
    **{f"world.targets.{old}": f"target_{new}" for old, new in SCALER_NAMES.items()},
    "world.calibration.scale": "calibration_scale",
    "world.calibration.needed": "calibration_window",
    "world.termination.network.weights": "termination",
    "world.termination.seen": "termination_active",
}


def upgrade_format_1_deep_state(state: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """`config` is the run's config.yaml as format 1 stored it."""
    tensors = state["learner"]

    def rename_tensors(names: dict[str, str]) -> dict[str, Any]:
        return {new: tensors[old] for old, new in names.items() if old in tensors}

    groups, transitions = list(rename_tensors(OPTIMIZED_NAMES)), dict(state["data"] or {})
    if transitions:
        collected = state["episode"] + (state["round"] > 0)
        transitions["truncated"] = _infer_truncations(transitions, collected)
    prefix = "world.model."
    algorithm = {
        "defaults": {},
        "transitions": transitions,
        "learner": rename_tensors(LEARNER_NAMES),
        "optimizer": {groups[index]: own for index, own in tensors["_extra_state"].items()},
        "world_model": rename_tensors(WORLD_MODEL_NAMES),
        "model": {
            key.removeprefix(prefix): x for key, x in tensors.items() if key.startswith(prefix)
        },
    }
    return {
        "episode": state["episode"],
        "round": state["round"],
        "algorithm": algorithm,
        "snapshots": _stack_snapshots(state["snapshots"]),
        "metrics": state["measured"],
        "failures": state["failures"],
    }


def _infer_truncations(data: dict[str, Tensor], collected_episodes: int) -> Tensor:
    """An episode ended where the next row does not continue it, and with each collection."""
    ended = ~data["valid"]
    ended[:, :-1] |= (data["observation"][:, 1:] != data["next_observation"][:, :-1]).any(-1)
    ended.view(len(ended), collected_episodes, -1)[..., -1] = True
    return ended & ~data["terminated"]


def _stack_snapshots(by_seed: list[list[dict[str, Any]]]) -> dict[str, Tensor] | None:
    """A seed that failed has fewer snapshots. It exports none, so any can stand in for them."""
    longest = max(by_seed, key=len)
    if not longest:
        return None
    rows = [longest[len(own) :] + own for own in by_seed]
    names = {"network": "weights", "mean": "mean", "divisor": "divisor"}
    return {
        **{
            key: torch.tensor([[x[key] for x in row] for row in rows])
            for key in ("episode", "value")
        },
        **{
            new: torch.stack([torch.cat([x[old] for x in row]) for row in rows])
            for new, old in names.items()
        },
    }
