"""The step from checkpoint format 1 to 2."""

from typing import Any

from rhucrl.runs.migrations.deep_state import upgrade_format_1_deep_state
from rhucrl.runs.migrations.linear_state import upgrade_format_1_linear_state


def upgrade_format_1_checkpoint(values: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    state = values["experiment"]
    if config["algorithm"]["family"] == "deep":
        state = upgrade_format_1_deep_state(state, config)
    else:
        state = upgrade_format_1_linear_state(state)
    return {
        "format": 2,
        "trainer": state,
        "metrics": values["metrics"],
        "episodes_done": values["episodes_done"],
        "train_seconds": values["train_seconds"],
    }
