"""Atomic, versioned checkpoints. The one before the latest is kept too."""

import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from rhucrl.errors import InputError
from rhucrl.runs.directory import RunDirectory
from rhucrl.runs.files import is_intact_archive, write_atomically
from rhucrl.runs.migrations import upgrade_checkpoint
from rhucrl.settings.migrations import FORMAT

# The stored schema: each key of the file, and the attribute of `Checkpoint` that it holds.
SCHEMA = {
    "trainer": "trainer_state",
    "metrics": "metrics",
    "episodes_done": "episodes_done",
    "train_seconds": "train_seconds",
}


@dataclass
class Checkpoint:
    trainer_state: dict[str, Any] = field(default_factory=dict)
    metrics: dict[int, list[dict[str, float]]] = field(default_factory=dict)  # by seed
    episodes_done: float = 0.0
    train_seconds: float = 0.0


def save_checkpoint(directory: RunDirectory, checkpoint: Checkpoint) -> None:
    values = {key: getattr(checkpoint, attribute) for key, attribute in SCHEMA.items()}
    with write_atomically(directory.checkpoint, backup=directory.previous_checkpoint) as file:
        try:
            torch.save({"format": FORMAT, **values}, file)
        except RuntimeError as error:  # torch wraps the OSError of a failed write
            raise (error.__context__ or error) from None


def load_checkpoint(directory: RunDirectory) -> Checkpoint | None:
    """The latest checkpoint, in the current format and on the CPU. No code in the file runs."""
    paths = directory.list_checkpoints()
    if not paths:
        return None
    values = _read_values(paths[0])
    if values is None:
        fallback = f"continue from {paths[1].name}" if paths[1:] else "start the run again"
        raise InputError(f"{paths[0]} is damaged. Remove it, and the same command will {fallback}")
    if values["format"] > FORMAT:
        raise InputError(f"{paths[0]} was written by a later version of rhucrl; upgrade it")
    values = upgrade_checkpoint(values, directory.read_settings)
    return Checkpoint(**{attribute: values[key] for key, attribute in SCHEMA.items()})


def _read_values(path: Path) -> dict[str, Any] | None:
    if not is_intact_archive(path):  # torch.load does not verify checksums
        return None
    try:
        values = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, ValueError, EOFError):
        return None
    return values if isinstance(values, dict) and "format" in values else None
