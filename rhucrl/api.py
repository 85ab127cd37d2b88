"""The Python interface, which mirrors the commands."""

from __future__ import annotations

__lazy_modules__ = [
    "cloudpickle",
    "pandas",
    "rhucrl.config.assignments",
    "rhucrl.config.composer",
    "rhucrl.data.logs",
    "rhucrl.data.tables",
    "rhucrl.envs",
    "rhucrl.policies",
    "rhucrl.reporting",
    "rhucrl.runs.export",
    "rhucrl.runs.progress",
    "rhucrl.training.audit_run",
    "rhucrl.training.log_run",
    "rhucrl.training.train_run",
]

import hashlib
import os
import time
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import pandas as pd

from rhucrl.config.assignments import Assignment, parse_override
from rhucrl.config.composer import Composer
from rhucrl.data.logs import Source, read_logs
from rhucrl.data.tables import Table
from rhucrl.envs import Factory, Reward, Termination, build_task
from rhucrl.errors import InputError
from rhucrl.plugins import register_class
from rhucrl.policies import load_exported_policy
from rhucrl.reporting import write_report
from rhucrl.results import Result
from rhucrl.runs.directory import OUTPUTS, find_run_directory
from rhucrl.runs.export import export_policy, export_run
from rhucrl.runs.files import write_text
from rhucrl.runs.progress import Progress
from rhucrl.settings.run import AuditRunSettings, RunSettings, TrainSettings
from rhucrl.training.audit_run import run_audit
from rhucrl.training.log_run import open_log_run
from rhucrl.training.train_run import build_trainer, run_training

type Environment = str | Mapping[str, Any] | Factory | None
type RunPath = str | os.PathLike[str] | Result

PLUGIN_KEYS = ("model", "adversary", "audit.attackers", "env.wrappers")  # these take classes


def train(
    env: Environment = None,
    *overrides: str,
    reward: Reward | None = None,
    terminated: Termination | None = None,
    callback: Callable[[dict[str, Any]], bool | None] | None = None,
    progress: bool = True,
    **settings: Any,
) -> Result:
    """Train a robust controller, attack it, and write a run directory, as `rhucrl train` does.

    >>> result = train("pendulum", adversary={"name": "physics", "strength": 0.2}, episodes=10)
    >>> result = train(make_robot, "adversary.strength=0.1", model=MyModel, out="runs/robot")

    Args:
        env: A preset's name, a mapping of `env` settings, or a function that makes the environment.
        overrides: Settings in the command line's form, `key=value`.
        reward: The true reward, in torch: (observation, action, next observation) -> [...].
        terminated: The true termination rule, in torch: next observation -> bool [...].
        callback: Receives the metrics of each seed's episodes. Returning False stops the training.
        progress: Whether to show progress on standard error.
        settings: Settings by keyword. A section takes a mapping, and a group also a preset's name.
            A plug-in may be given as its class, `initial_policy` as anything that `audit` takes,
            and `data["path"]` as a DataFrame or a list of them.

    Raises:
        InputError: An argument can't be used. Nothing has been written.
    """
    policy = settings.get("initial_policy")
    if policy is not None:
        name = _get_qualified_name(policy) if callable(policy) else _get_path(policy)
        settings["initial_policy"] = name
    functions = {"env": env, "reward": reward, "terminated": terminated, "initial_policy": policy}
    frames = _extract_frames(settings, functions)
    run_settings = _compose_settings(
        TrainSettings, env, overrides, settings, functions, bool(frames)
    )
    if run_settings.uses_logs:
        inputs = {"frames": frames, "reward": functions["reward"], "terminated": terminated}
        with open_log_run(run_settings, Progress(progress), **inputs) as run:
            return run.run(callback)
    task = build_task(run_settings.env, env if callable(env) else None, reward, terminated)
    make_trainer = partial(
        build_trainer, **({"initial_policy": policy} if callable(policy) else {})
    )
    return run_training(run_settings, task, Progress(progress), make_trainer, callback)


class Trainer:
    """Improves a controller for a real system, one experiment at a time.

    >>> trainer = Trainer(data={"path": "logs/*.csv", "observations": ...}, out="runs/rig")
    >>> for _ in range(15):
    ...     trainer.tell(run_experiment(trainer.ask()))
    >>> result = trainer.finish()

    The arguments are those of `train`. The same `out` continues the run in another process.
    """

    def __init__(
        self,
        env: Environment = "logs",
        *overrides: str,
        reward: Reward | None = None,
        terminated: Termination | None = None,
        progress: bool = True,
        **settings: Any,
    ) -> None:
        functions: dict[str, Any] = {"reward": reward, "terminated": terminated}
        frames = _extract_frames(settings, functions)
        self._settings = _compose_settings(TrainSettings, env, overrides, settings, functions, True)
        if not self._settings.uses_logs:
            raise InputError("Trainer learns from env=logs; with a simulator, call train")
        self._directory = find_run_directory(self._settings)
        self._directory.check_settings(self._settings)
        self._open_run = partial(
            open_log_run, self._settings, Progress(progress), frames=frames, **functions
        )

    def ask(self) -> Callable[..., Any]:
        """Learn from the new episodes, and return the optimistic policy for the next experiment."""
        with self._open_run() as run:
            policies = run.train_current_policies()
        if not policies:
            raise InputError(f"every seed of {self._directory.path} has diverged")
        seed, policy = next(iter(policies.items()))
        path = self._directory.get_trial_policy_path(seed)
        export_policy(policy, len(self._settings.data.observations), path)
        return load_exported_policy(path)

    def tell(self, episode: Any) -> None:
        """Check and store one log: a DataFrame, a mapping of columns, or a file's path."""
        is_path = isinstance(episode, str | os.PathLike)
        source = _get_existing_path(episode) if is_path else _convert_to_frame(episode)
        trials = self._directory.list_trials()
        sources = {str(path): path for path in trials[:1]} | {"the episode": source}
        read_logs(sources, self._settings.data)
        table = Table("the episode", source, self._settings.data.columns)
        self._directory.trials.mkdir(parents=True, exist_ok=True)
        number = int(trials[-1].stem) + 1 if trials else 1
        write_text(
            self._directory.trials / f"{number:05}.csv", table.frame.to_csv(sep=";", index=False)
        )

    def finish(self) -> Result:
        """Export the robust policy and report on it. `ask` and `tell` may continue afterwards."""
        with self._open_run() as run:
            result: Result = run.run()
        return result


def audit(
    policy: RunPath | Callable[..., Any],
    env: Environment = None,
    *overrides: str,
    progress: bool = True,
    **settings: Any,
) -> Result:
    """Measure how robust a policy is, as `rhucrl audit` does.

    >>> audit("sac.zip", "pendulum", adversary={"name": "physics", "strength": 0.2}).robust_return

    `policy` is a run directory or its `Result`, a policy file, a `rhucrl.Policy`, or a function
    from observations to actions. The other arguments are those of `train`.
    """
    function = policy if callable(policy) else None
    settings["policy"] = _get_qualified_name(policy) if callable(policy) else _get_path(policy)
    functions = {"env": env, "function": function}
    run_settings = _compose_settings(AuditRunSettings, env, overrides, settings, functions)
    task = build_task(run_settings.env, env if callable(env) else None)
    return run_audit(run_settings, task, Progress(progress), function)


def report(
    *runs: RunPath,
    out: str | os.PathLike[str] | None = None,
    labels: Mapping[Any, str] | None = None,
) -> Path:
    """Compare runs, audits or whole sweeps, as `rhucrl report` does. Returns the page's path.

    `labels` maps a directory to the name to show for the runs in it.
    """
    directories = [_get_existing_path(run) for run in runs]
    path_labels = {_get_path(run): text for run, text in (labels or {}).items()}
    return write_report(directories, _get_path(out or OUTPUTS / "report"), path_labels)


def export(
    run: RunPath, out: str | os.PathLike[str], format: str = "onnx", seed: int | None = None
) -> Path:
    """Write the policy of one seed of `run` to the file `out`, as `rhucrl export` does."""
    path = _get_existing_path(run)  # before `export_run` imports torch
    return export_run(path, _get_path(out), format, seed)


def _extract_frames(settings: dict[str, Any], functions: dict[str, Any]) -> dict[str, Source]:
    """Move DataFrames out of `settings["data"]`, and a reward function from it to `functions`."""
    if not isinstance(settings.get("data"), Mapping):
        return {}
    data = settings["data"] = dict(settings["data"])
    if callable(data.get("reward")):
        functions["reward"] = data.pop("reward")
    items = data.get("path")
    items = list(items) if isinstance(items, list | tuple) else [items]
    frames = [item for item in items if isinstance(item, pd.DataFrame)]
    if frames:
        data["path"] = [item for item in items if not isinstance(item, pd.DataFrame)]
    return {f"DataFrame {index}": frame for index, frame in enumerate(frames)}


def _convert_to_frame(episode: Any) -> pd.DataFrame:
    if isinstance(episode, Mapping):  # the columns of observations may be one row longer
        return pd.DataFrame({name: pd.Series(values) for name, values in episode.items()})
    if not isinstance(episode, pd.DataFrame):
        kind = type(episode).__name__
        raise InputError(f"an episode is a DataFrame, a mapping of columns or a path, not a {kind}")
    return episode


def _compose_settings[Settings: RunSettings](
    kind: type[Settings],
    env: Environment,
    overrides: tuple[str, ...],
    keywords: dict[str, Any],
    functions: dict[str, Any],
    has_frames: bool = False,
) -> Settings:
    if not (env is None or callable(env) or isinstance(env, str | Mapping)):
        raise InputError("pass a function that makes the environment, not the environment itself")
    functions = {key: function for key, function in functions.items() if callable(function)}
    classes: dict[str, type] = {}
    values = [("env", "gym" if callable(env) else env), *keywords.items()]
    assignments = [
        Assignment(key, _convert_to_plain(value, key, classes))
        for key, value in values
        if not (key == "out" and value is None)
    ]
    # The code or data behind a name may change, so only `out` resumes such a run.
    if functions or classes or has_frames:
        timestamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
        assignments.insert(0, Assignment("out", str(OUTPUTS / f"{kind.kind}-{timestamp}")))
    assignments += [parse_override(text) for text in overrides]
    settings = Composer().compose_settings(kind, assignments)
    settings.inputs |= {key: _get_qualified_name(each) for key, each in functions.items()}
    settings.input_digests |= {
        key: _compute_digest(each) for key, each in (functions | classes).items()
    }
    return settings


def _convert_to_plain(value: Any, key: str, classes: dict[str, type]) -> Any:
    """Paths, tuples and NumPy's values as YAML has them. Plug-ins are added to `classes`."""
    if isinstance(value, type):
        if key.removesuffix(".name") not in PLUGIN_KEYS:
            raise InputError(f"{key} can't be a class; these can: {', '.join(PLUGIN_KEYS)}")
        classes[path := register_class(value)] = value
        return path
    if isinstance(value, Mapping):
        return {
            _convert_to_plain(name, key, classes): _convert_to_plain(item, f"{key}.{name}", classes)
            for name, item in value.items()
        }
    if isinstance(value, list | tuple | range):
        return [_convert_to_plain(item, key, classes) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _get_path(run: RunPath) -> Path:
    if not isinstance(run, str | os.PathLike | Result):
        raise InputError(f"expected a path or a Result, not a {type(run).__name__}")
    return run.folder if isinstance(run, Result) else Path(run).expanduser()


def _get_existing_path(run: RunPath) -> Path:
    if not (path := _get_path(run)).exists():
        raise InputError(f"{path} does not exist")
    return path


def _get_qualified_name(function: Callable[..., Any]) -> str:
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{named.__qualname__}"


def _compute_digest(function: Callable[..., Any]) -> str:
    """Covers the code, closure, defaults and attributes. What can't be pickled counts as unique."""
    try:
        return hashlib.sha256(cloudpickle.dumps(function)).hexdigest()[:8]
    except Exception:
        return uuid.uuid4().hex[:8]
