"""The chain of checkpoint migrations.

To change what a checkpoint or config.yaml stores, raise `rhucrl.settings.migrations.FORMAT`, add
a step there and here, and add runs of the new format to tests/runs/stored.
"""

from collections.abc import Callable
from typing import Any

from rhucrl.runs.migrations.format_1 import upgrade_format_1_checkpoint
from rhucrl.settings.migrations import FORMAT

Values = dict[str, Any]

# By source format. A step gets the checkpoint's values and the run's settings, both in that format.
UPGRADES: dict[int, Callable[[Values, Values], Values]] = {1: upgrade_format_1_checkpoint}


def upgrade_checkpoint(values: Values, read_settings: Callable[[int], Values]) -> Values:
    """`read_settings(format)` returns the run's settings in that format."""
    for source_format in range(values["format"], FORMAT):
        values = UPGRADES[source_format](values, read_settings(source_format))
    return values
