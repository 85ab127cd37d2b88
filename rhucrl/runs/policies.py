"""Finding the policy files that `policy=PATH` names."""

import hashlib
from pathlib import Path

from rhucrl.errors import InputError
from rhucrl.runs.directory import RunDirectory


def find_policy_files(name: str, seed: int) -> dict[int, Path]:
    """A run's policies by their seeds, or one file under `seed`. Empty if `name` is no path."""
    path = Path(name).expanduser()
    if path.is_file():
        return {seed: path}
    if not path.is_dir():
        return {}
    if (path / "policy.pt2").exists():
        return {seed: path / "policy.pt2"}
    directory = RunDirectory(path)
    summary = directory.read_summary()
    entries = summary.seeds if summary and summary.kind == "train" else []
    seeds = [entry["seed"] for entry in entries if entry["status"] != "failed"]
    if not seeds:
        raise InputError(f"{path} holds no exported policy. For a sweep, use -m policy='{path}/*/'")
    files = {seed: directory.get_policy_path(seed) for seed in seeds}
    for file in files.values():
        if not file.exists():
            raise InputError(f"{file} is missing; the command that trained it exports it again")
    return files


def find_parent_run(name: str) -> RunDirectory | None:
    """The run that `name` is, or that it is a seed's directory or policy of."""
    path = Path(name).expanduser()
    parents = [inner.parent for inner in (path, path.parent) if inner.name.startswith("seed_")]
    directories = map(RunDirectory, [path, *parents])
    return next(
        (each for each in directories if each.summary.exists() and each.config.exists()), None
    )


def compute_digest(files: dict[int, Path]) -> str:
    """Changes with the files' content, so that an old audit is never taken for a new policy's."""
    digest = hashlib.sha256()
    for file in files.values():
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]
