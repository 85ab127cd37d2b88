"""Upgrades of the state of an RLSPI or LSPI trainer."""

from typing import Any


def upgrade_format_1_linear_state(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 stored the `state_dict` of the policy and of the learner, by attribute path."""
    upgraded = dict(state)
    policy, learner = upgraded.pop("policy"), upgraded.pop("learner")
    names = "states", "actions", "rewards", "next_states", "terminated", "valid"
    samples = {name: learner[f"memory.{name}"] for name in names}
    upgraded["algorithm"] = {
        "weights": policy["weights"],
        "is_trained": state["episodes_done"] > 0,
        "observation_low": policy["state_map.low"],
        "observation_high": policy["state_map.high"],
        "samples": samples if samples["rewards"].numel() else {},
    }
    return upgraded
