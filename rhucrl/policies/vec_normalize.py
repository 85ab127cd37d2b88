"""Loading VecNormalize statistics, and deciding which ones belong to a model.

A model's file stores `_last_obs`, its last input in training, and `_last_original_obs`. On-policy
algorithms set the latter only under VecNormalize. Off-policy ones store the unnormalized
`_last_obs` there under VecNormalize, and the observation of the previous step otherwise.
"""

import pickle
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from rhucrl.errors import InputError
from rhucrl.policies.errors import describe_error
from rhucrl.policies.unpickling import AllowlistUnpickler


def load_statistics(path: Path, trusted: bool = False) -> VecNormalize:
    try:
        with path.open("rb") as file:
            statistics = pickle.load(file) if trusted else AllowlistUnpickler(file, path).load()
    except InputError:
        raise
    except Exception as error:
        cause = describe_error(error)
        raise InputError(f"can't read VecNormalize statistics from {path}: {cause}") from error
    if not isinstance(statistics, VecNormalize):
        raise InputError(f"{path} holds no VecNormalize statistics")
    return statistics


def fits_space(statistics: VecNormalize, space: spaces.Space[Any]) -> bool:
    return spaces.flatdim(statistics.observation_space) == spaces.flatdim(space)


def find_statistics(model_path: Path, data: dict[str, Any], samples: Any) -> Path | None:
    """The file that verifiably belongs to the model, or None if the model needs no statistics.

    `data` holds the model's entries, and `samples` a batch of the environment's observations.
    """
    last, original = data["_last_obs"], data["_last_original_obs"]
    if last is not None and (original is None or _are_close(last, original)):
        return None
    unverified = []
    for path in _list_candidates(model_path.parent):
        with suppress(InputError):
            statistics = load_statistics(path)
            if not fits_space(statistics, data["observation_space"]):
                continue
            is_checkpoint = _is_same_checkpoint(model_path, path, data, statistics)
            if is_checkpoint or _reproduces_last_input(statistics, data):
                return path
        unverified.append(str(path))
    is_certain = original is not None and not _is_off_policy(data)
    if not (is_certain or unverified or _is_last_input_normalized(data, samples)):
        return None
    raise InputError(
        f"{model_path} {'was' if is_certain else 'may have been'} trained with VecNormalize, "
        "and no statistics file verifiably belongs to it"
        + (f" (found: {', '.join(unverified)})" if unverified else "")
        + "; set audit.vec_normalize to its file, or to none"
    )


def match_layout(batch: Any, space: spaces.Space[Any]) -> Any:
    """Move the channels of images to the front where `space` has them there."""
    if isinstance(space, spaces.Dict):
        return {key: match_layout(batch[key], space[key]) for key in space}
    if batch.ndim == 4 and batch.shape[1:] != space.shape:
        return np.moveaxis(batch, -1, 1)
    return batch


def _list_candidates(directory: Path) -> list[Path]:
    """Pickles of a VecNormalize in `directory`, or where RL Baselines3 Zoo saves them."""
    nested = [
        path for path in directory.glob("*/vecnormalize.pkl") if not any(path.parent.glob("*.zip"))
    ]
    candidates = []
    for path in sorted(directory.glob("*.pkl")) + sorted(nested):
        with suppress(OSError), path.open("rb") as file:
            if b"VecNormalize" in file.read(256):
                candidates.append(path)
    return candidates


def _is_same_checkpoint(
    model_path: Path, path: Path, data: dict[str, Any], statistics: VecNormalize
) -> bool:
    """Whether the names and the step count are those of one `CheckpointCallback` call."""
    match = re.fullmatch(r"(.+)_(\d+)_steps", model_path.stem)
    return (
        match is not None
        and path == model_path.with_name(f"{match[1]}_vecnormalize_{match[2]}_steps.pkl")
        and int(match[2]) == data["num_timesteps"]
        and statistics.num_envs == data["n_envs"]
    )


def _is_off_policy(data: dict[str, Any]) -> bool:
    return "buffer_size" in data


def _reproduces_last_input(statistics: VecNormalize, data: dict[str, Any]) -> bool:
    """True of statistics that were saved together with the model."""
    raw = data["_last_original_obs"] if _is_off_policy(data) else statistics.old_obs
    if raw is not None and data["_last_obs"] is not None:
        with suppress(ValueError, KeyError, IndexError, AssertionError):  # other shapes or keys
            normalized = match_layout(statistics.normalize_obs(raw), data["observation_space"])
            return _are_close(normalized, data["_last_obs"])
    return False


def _is_last_input_normalized(data: dict[str, Any], samples: Any) -> bool:
    """Whether `_last_obs` is implausible as an observation of the environment."""
    space = spaces.flatten_space(data["observation_space"])
    if data["_last_obs"] is None or not isinstance(space, spaces.Box):
        return False
    if getattr(data["_last_obs"], "dtype", None) == np.float32 and space.dtype == np.float64:
        return True  # only VecNormalize converts to float32
    last, original, samples = (
        _flatten(data["observation_space"], batch)
        for batch in (data["_last_obs"], data["_last_original_obs"], samples)
    )
    raw = np.concatenate([original, samples])
    low, high = raw.min(0), raw.max(0)
    obeys_bounds = (low >= space.low) & (high <= space.high)
    violates_bounds = obeys_bounds & ((last < space.low) | (last > space.high))
    # A sine or a flag can cross its whole range in one step, so small bounded ranges don't count.
    margin = np.maximum(high - low, 2 * (space.bounded_below & space.bounded_above))
    is_outlier = (last < low - margin) | (last > high + margin)
    return bool(violates_bounds.any() or is_outlier.mean() > 0.25)


def _flatten(space: spaces.Space[Any], batch: Any) -> np.ndarray[Any, Any]:
    if isinstance(space, spaces.Dict):
        return np.concatenate([_flatten(space[key], batch[key]) for key in space], axis=1)
    if isinstance(space, spaces.Box):
        return np.asarray(batch, np.float64).reshape(len(batch), -1)
    return np.array([spaces.flatten(space, row) for row in batch], np.float64)


def _are_close(first: Any, second: Any) -> bool:
    if isinstance(first, dict):
        return all(_are_close(first[key], second[key]) for key in first)
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-6, atol=1e-6)
