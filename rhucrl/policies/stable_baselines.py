"""The deterministic policy in a Stable-Baselines3 or sb3-contrib `.zip` file."""

import base64
import json
import pickle
import zipfile
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rhucrl.envs import Task
from rhucrl.errors import InputError
from rhucrl.policies.errors import check_archive, report_load_errors
from rhucrl.policies.unpickling import AllowlistUnpickler
from rhucrl.policy import Policy
from rhucrl.settings.audit import AuditSettings

try:
    from stable_baselines3.common.policies import ActorCriticPolicy

    from rhucrl.policies.vec_normalize import (
        find_statistics,
        fits_space,
        load_statistics,
        match_layout,
    )
except ImportError as missing:
    raise InputError(
        "a .zip policy needs Stable-Baselines3: pip install stable-baselines3"
    ) from missing

# Other entries, such as schedules and buffer classes, only serve training and are never unpickled.
_REQUIRED_ENTRIES = ("policy_class", "policy_kwargs", "observation_space", "action_space")
_OPTIONAL_ENTRIES = ("_last_obs", "_last_original_obs")


class StableBaselinesPolicy(Policy):
    """The state holds an LSTM's hidden and cell vectors, and is empty for other policies."""

    def __init__(self, network: Any, input_space: spaces.Space[Any], statistics: Any) -> None:
        self._network, self._input_space, self._statistics = network, input_space, statistics
        shape: tuple[int, ...] = getattr(network, "lstm_hidden_state_shape", (0, 0, 0))
        self._layer_count, _, self._hidden_size = shape

    def create_state(self, batch_size: int) -> Tensor:
        return torch.zeros(batch_size, 2 * self._layer_count * self._hidden_size)

    def __call__(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        batch = _unflatten(self._input_space, observation.numpy())
        if self._statistics is not None:
            batch = match_layout(batch, self._statistics.observation_space)
            batch = self._statistics.normalize_obs(batch)
        batch = match_layout(batch, self._network.observation_space)
        if not self._layer_count:
            return torch.from_numpy(self._network.predict(batch, deterministic=True)[0]), state
        # [n, 2 * layers * hidden] <-> 2 × [layers, n, hidden]
        lstm_state = state.unflatten(1, (2, self._layer_count, -1)).movedim(0, 2).contiguous()
        action, next_state = self._network.predict(batch, lstm_state.numpy(), deterministic=True)
        return torch.from_numpy(action), torch.tensor(np.stack(next_state)).movedim(2, 0).flatten(1)


def load_stable_baselines(
    path: Path, task: Task, settings: AuditSettings, observations: Tensor
) -> tuple[Policy, dict[str, Any]]:
    """The policy and its details for the summary. `observations` are samples from `task`."""
    with report_load_errors(path):
        check_archive(path)
        with zipfile.ZipFile(path) as archive:
            data = _read_data(archive, settings.trust_policy)
            weights = torch.load(BytesIO(archive.read("policy.pth")), "cpu", weights_only=True)
        input_space = _select_input_space(data["observation_space"], task.observation_space)
        _check_actions(data, task)
        network = _build_network(data)
        network.load_state_dict(weights)

        if settings.vec_normalize is None:
            samples = _unflatten(input_space, observations.numpy())
            file = find_statistics(path, data, match_layout(samples, network.observation_space))
        else:
            named_file = Path(settings.vec_normalize).expanduser()
            file = None if settings.vec_normalize == "none" else named_file
        is_trusted = settings.trust_policy and settings.vec_normalize is not None
        statistics = load_statistics(file, is_trusted) if file else None
    if statistics and not fits_space(statistics, input_space):
        raise InputError(f"the statistics in {file} are for other observations than the policy's")
    details = {"statistics_file": str(file)} if file else {}
    return StableBaselinesPolicy(network, input_space, statistics), details


def _read_data(archive: zipfile.ZipFile, trusted: bool) -> dict[str, Any]:
    data = json.loads(archive.read("data")) if "data" in archive.namelist() else {}
    if not all(key in data for key in _REQUIRED_ENTRIES):
        raise InputError(f"{archive.filename} is not a Stable-Baselines3 model")
    for key in _REQUIRED_ENTRIES + _OPTIONAL_ENTRIES:
        if isinstance(entry := data.setdefault(key, None), dict) and ":serialized:" in entry:
            file = BytesIO(base64.b64decode(entry[":serialized:"]))
            unpickler = AllowlistUnpickler(file, f"{key} in {archive.filename}")
            data[key] = pickle.load(file) if trusted else unpickler.load()
    return dict(data)


def _build_network(data: dict[str, Any]) -> Any:
    options = {key: value for key, value in data["policy_kwargs"].items() if key != "device"}
    if issubclass(data["policy_class"], ActorCriticPolicy):
        options["use_sde"] = data["use_sde"]
    data["observation_space"].seed(0)  # networks sample it, and its generator was discarded
    schedule = [] if "n_delta" in data else [lambda _: 0.0]  # ARS has no optimizer
    return data["policy_class"](
        data["observation_space"], data["action_space"], *schedule, **options
    )


def _check_actions(data: dict[str, Any], task: Task) -> None:
    if spaces.flatten_space(data["action_space"]) != spaces.flatten_space(task.action_space):
        raise InputError(
            f"the policy doesn't fit the environment: it acts in {data['action_space']}, "
            f"not {task.action_space}"
        )
    if any("Maskable" in base.__name__ for base in data["policy_class"].__mro__):
        with task.borrow_env() as env:
            if env.has_wrapper_attr("action_masks"):
                raise InputError(
                    "the policy needs the environment's action_masks(), but an audit passes only "
                    "observations. Audit a function or a rhucrl.Policy that computes the masks "
                    "from the observations and passes them to model.predict"
                )


def _select_input_space(
    policy_space: spaces.Space[Any], env_space: spaces.Space[Any]
) -> spaces.Space[Any]:
    """The space by which flat observations are unflattened: its key order and layout matter."""
    if _is_compatible(policy_space, env_space):
        return env_space
    is_flat = any(
        isinstance(space, spaces.Box) and len(space.shape) == 1
        for space in (policy_space, env_space)
    )
    if is_flat and spaces.flatdim(policy_space) == spaces.flatdim(env_space):
        return policy_space  # one side is behind FlattenObservation
    raise InputError(
        f"the policy doesn't fit the environment: it takes observations in {policy_space}, not "
        f"{env_space}. Audit it behind the wrappers that it was trained with"
    )


def _is_compatible(policy_space: spaces.Space[Any], env_space: spaces.Space[Any]) -> bool:
    if isinstance(policy_space, spaces.Dict) and isinstance(env_space, spaces.Dict):
        return set(policy_space) == set(env_space) and all(
            _is_compatible(policy_space[key], env_space[key]) for key in env_space
        )
    if isinstance(policy_space, spaces.Box) and isinstance(env_space, spaces.Box):
        shape = env_space.shape
        channels_first = (shape[2], *shape[:2]) if len(shape) == 3 else shape
        # A policy for uint8 images divides by 255, which is wrong for scaled ones.
        is_scaled = len(shape) == 3 and policy_space.dtype == np.uint8 != env_space.dtype
        return policy_space.shape in (shape, channels_first) and not is_scaled
    return bool(policy_space == env_space)


def _unflatten(space: spaces.Space[Any], rows: np.ndarray[Any, Any]) -> Any:
    if isinstance(space, spaces.Box):
        return rows.reshape(-1, *space.shape).astype(space.dtype)
    if isinstance(space, spaces.Dict):
        ends = np.cumsum([spaces.flatdim(subspace) for subspace in space.values()])
        parts = zip(space.items(), np.split(rows, ends[:-1], axis=1), strict=True)
        return {key: _unflatten(subspace, part) for (key, subspace), part in parts}
    return np.stack([spaces.unflatten(space, row) for row in rows])
