"""Upgrades of stored settings. Each step takes and returns the nested mapping of config.yaml."""

import copy
from collections.abc import Callable
from typing import Any

FORMAT = 2  # of a run's stored settings and of its checkpoints

# Each removed key or section, and the upgrade step that an error message gives for it.
REMOVED_SETTINGS = {
    **dict.fromkeys(
        ("learner.annealing_episodes", "learner.final_rate_share", "learner.entropy_drop"),
        "delete it: the learning rate and entropy now decay during `learner.fine_tune_share`",
    ),
    "learner.twin_minimum": "delete it: critics' targets always use the twins' minimum",
    "learner.entropy_in_backup": "delete it: only model-free targets include the entropy bonus",
    "model.end_at_margin": "delete it: that now applies wherever termination is a loss",
}


def upgrade_format_1_settings(values: dict[str, Any]) -> dict[str, Any]:
    """`values` may be changed in place. It may lack any key, and an audit's has no `learner`."""
    for key in REMOVED_SETTINGS:
        section, name = key.split(".")
        values.get(section, {}).pop(name, None)
    # Keys that a format-1 run may lack get the values that describe how it was trained.
    if learner := values.get("learner"):
        learner.setdefault("corner_share", 0.0)
        learner.setdefault("fine_tune_share", 0.0)
    if model := values.get("model"):
        model.setdefault("activation", "silu")
        model.setdefault("epistemic_noise", 0.0)
        model["ensemble"] = {"weight_decay": 0.0, "layer_norm": False} | model.get("ensemble", {})
    if values.get("algorithm", {}).get("family") != "linear":  # unused there, and now derived
        values.get("linear", {}).pop("ridge", None)
    return values


UPGRADES: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {1: upgrade_format_1_settings}


def upgrade_settings(
    values: dict[str, Any], stored_format: int, target_format: int = FORMAT
) -> dict[str, Any]:
    values = copy.deepcopy(values)
    for source_format in range(stored_format, target_format):
        values = UPGRADES[source_format](values)
    return values
