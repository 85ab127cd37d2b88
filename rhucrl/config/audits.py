"""The settings that an audit derives from its policy."""

import itertools
import sys
from importlib.machinery import all_suffixes
from pathlib import Path

from rhucrl.config.assignments import Assignment
from rhucrl.config.files import BASE_PRESETS, read_config_file
from rhucrl.config.presets import CONF
from rhucrl.errors import InputError
from rhucrl.runs.policies import compute_digest, find_parent_run, find_policy_files
from rhucrl.settings.identity import flatten_settings
from rhucrl.settings.run import AuditRunSettings

AUDITED_RUN = "<audited run>"  # the source of the values that an audit takes from its policy's run


def add_audit_defaults(policy: str, assignments: list[Assignment]) -> list[Assignment]:
    """A run's policy is audited in the run's `env` and `adversary`, unless others are given."""
    defaults = read_config_file(CONF / "audit.yaml")
    if not policy:
        return defaults + assignments
    if run := find_parent_run(policy):
        stored = [("env", BASE_PRESETS["env"])]
        stored += flatten_settings(AuditRunSettings, run.read_settings())
        defaults += [
            Assignment(key, value, AUDITED_RUN)
            for key, value in stored
            if key.partition(".")[0] in ("env", "adversary")
        ]
    if files := find_policy_files(policy, 0):
        return [*defaults, *assignments, Assignment("inputs.policy", compute_digest(files))]
    if ":" not in policy:
        raise InputError(f"policy={policy} is neither an existing path nor a module:name")
    return defaults + assignments


def check_import_paths(settings: AuditRunSettings) -> None:
    """Refuse to import a module that came with the audited run, whose settings can name one."""
    run = find_parent_run(settings.policy)
    if run is None or settings.audit.trust_policy:
        return
    names = settings.env.id, settings.adversary.name, *settings.adversary.parts
    paths = [name for name in names if ":" in name]
    for wrapper in settings.env.wrappers:
        paths += map(str, wrapper if isinstance(wrapper, dict) else [wrapper])
    for path in paths:
        parts = path.partition(":")[0].split(".")
        parents = [Path(*parts[:count]) for count in range(1, len(parts) + 1)]
        for parent, root, suffix in itertools.product(parents, ["", *sys.path], all_suffixes()):
            for file in Path(root, f"{parent}{suffix}"), Path(root, parent, f"__init__{suffix}"):
                if file.is_file() and file.resolve().is_relative_to(run.path.resolve()):
                    raise InputError(
                        f"{path} would run {file}, which is part of the audited run; "
                        "set audit.trust_policy=true if you trust its author"
                    )
