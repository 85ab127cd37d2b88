"""From overrides and config files to validated settings. Nothing here imports torch."""

from collections.abc import Iterable

from rhucrl.config.assignments import parse_override
from rhucrl.config.composer import Composer
from rhucrl.settings.run import TrainSettings


def train_settings(overrides: Iterable[str] = ()) -> TrainSettings:
    """The settings that `rhucrl train` would use with these overrides. Nothing is run."""
    return Composer().compose_settings(TrainSettings, [parse_override(text) for text in overrides])
