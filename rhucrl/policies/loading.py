"""From any source of a policy to a `CheckedPolicy`."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rhucrl.envs import Task, seed_global_generators
from rhucrl.errors import InputError
from rhucrl.plugins import import_object
from rhucrl.policies.checked import CheckedPolicy, StatelessPolicy
from rhucrl.policies.exported import ExportedPolicy, StatefulExportedPolicy, load_exported_policy
from rhucrl.policies.probing import adapt_policy, check_batch, sample_observations
from rhucrl.policy import Policy
from rhucrl.settings.audit import AuditSettings

type PolicySource = str | Path | Policy | type[Policy] | Callable[..., Any]

_IMPORT_PATH = re.compile(r"[\w.]+:[\w.<>]+")


def load_policy(source: PolicySource, task: Task, settings: AuditSettings) -> CheckedPolicy:
    """Load a file, `module:name`, a callable or a `Policy`, and test it on `task`."""
    resolved = _resolve_name(source) if isinstance(source, str | Path) else source
    is_zip = isinstance(resolved, Path) and resolved.suffix == ".zip"
    if settings.vec_normalize is not None and not is_zip:
        raise InputError("audit.vec_normalize applies only to a Stable-Baselines3 .zip")
    with seed_global_generators(0):
        if not is_zip:
            policy = _convert_to_policy(resolved, settings.trust_policy)
            return adapt_policy(policy, task, sample_observations(task))

        from rhucrl.policies.stable_baselines import load_stable_baselines

        assert isinstance(resolved, Path)
        observations = sample_observations(task)
        policy, details = load_stable_baselines(resolved, task, settings, observations)
        checked = CheckedPolicy(policy, task, details)
        check_batch(checked, task, observations)
        return checked


def _resolve_name(name: str | Path) -> Any:
    """The path of an existing policy file, or the object that `module:name` denotes."""
    path = Path(name).expanduser()
    if not path.exists() and _IMPORT_PATH.fullmatch(str(name)):
        return import_object(str(name), "policy")
    if not path.is_file():
        raise InputError(f"there is no policy file at {path}")
    if path.suffix not in (".pt2", ".onnx", ".zip"):
        raise InputError(
            f"{path} must be a torch.export .pt2, an .onnx or a Stable-Baselines3 .zip"
        )
    return path


def _convert_to_policy(source: Any, trusted: bool) -> Policy:
    if isinstance(source, Path) and source.suffix == ".onnx":
        from rhucrl.policies.onnx_format import load_onnx_policy

        source = load_onnx_policy(source)
    elif isinstance(source, Path):
        source = load_exported_policy(source, trusted)
    elif isinstance(source, type):
        source = _instantiate(source)
    if isinstance(source, Policy):
        return source
    if isinstance(source, ExportedPolicy) and source.state_size:
        return StatefulExportedPolicy(source)
    if not callable(source):
        raise InputError(
            f"the policy must be a file, a callable or a rhucrl.Policy, not {type(source).__name__}"
        )
    return StatelessPolicy(source)


def _instantiate(policy_class: type) -> Any:
    name = policy_class.__name__
    if not issubclass(policy_class, Policy):
        raise InputError(f"the class {name} must subclass rhucrl.Policy; or pass an instance")
    if inspect.isabstract(policy_class):
        raise InputError(f"the policy {name} must implement __call__(observation, state)")
    try:
        inspect.signature(policy_class).bind()
    except TypeError as error:
        raise InputError(f"pass an instance of the policy {name}: {error}") from error
    return policy_class()
