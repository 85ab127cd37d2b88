"""A user's config file, which says in YAML what the command line can say."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from rhucrl.config.assignments import ALIASES, Assignment, parse_override
from rhucrl.errors import InputError
from rhucrl.runs.policies import find_parent_run
from rhucrl.settings.identity import flatten_settings
from rhucrl.settings.run import SETTINGS_BY_KIND
from rhucrl.settings.serialization import load_yaml

# Presets for a stored run's values to be laid over, as its names may be labels or a user's presets.
BASE_PRESETS = {"env": "gym", "algorithm": "rhucrl"}


def read_yaml_file(path: Path) -> tuple[str, dict[str, Any]]:
    """Return the text of the file and its mapping."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        content = load_yaml(text) or {}
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except yaml.YAMLError as error:
        problem = str(error).partition("\n")[0]
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            problem = f"{error.problem}, in line {error.problem_mark.line + 1}"
        raise InputError(f"{path} is not valid YAML: {problem}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold `key: value` lines")
    return text, content


def read_config_file(path: Path) -> list[Assignment]:
    text, content = read_yaml_file(path)
    items = list(_parse_defaults_list(path, content.pop("defaults", None) or []))
    run = find_parent_run(str(path.parent))
    if run and run.config == path and (summary := run.read_summary()):
        kind, upgraded = SETTINGS_BY_KIND[summary.kind], run.read_config()
        items = [item for item in BASE_PRESETS.items() if item[0] in upgraded] + items
        # A setting added since the run was stored has its default, not a preset's value.
        items += flatten_settings(kind, upgraded)
        if upgraded != yaml.safe_load(text):
            content = upgraded
    for key, value in content.items():
        items += _flatten_hydra_keys(str(key), value)
    return [Assignment(key, value, str(path)) for key, value in items]


def _parse_defaults_list(path: Path, defaults: Any) -> Iterator[tuple[str, Any]]:
    """Hydra's defaults list, with entries such as `override /env: hopper`."""
    for entry in defaults if isinstance(defaults, list) else [defaults]:
        if isinstance(entry, dict):
            for group, name in entry.items():
                yield str(group).removeprefix("override ").lstrip("/"), name
        elif entry not in ("_self_", "config", "/config"):
            raise InputError(f"{path}: `defaults` must list `group: name`, not {entry!r}")


def _flatten_hydra_keys(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if key.partition(".")[0] != "hydra":
        yield key, value
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _flatten_hydra_keys(f"{key}.{name}", item)
    elif key.startswith("hydra.sweeper.params.") and value is not None:
        override = parse_override(f"{key.removeprefix('hydra.sweeper.params.')}={value}")
        yield override.key, override.value
    elif value is not None:
        yield ALIASES.get(key, key), value
