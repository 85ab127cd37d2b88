"""The groups under conf/, composed by Hydra without a Hydra app."""

import functools
import re
import threading
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hydra import initialize_config_dir
from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from rhucrl.config.assignments import Assignment
from rhucrl.config.files import read_yaml_file
from rhucrl.errors import InputError
from rhucrl.settings.serialization import infer_types

GROUPS = ("env", "adversary", "model", "algorithm")
PLUGIN_BASE_PRESETS = {"model": "ensemble", "adversary": "noisy_action"}  # for `module:Class`
PART_SEPARATOR = "+"

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has conf/ inside the package, and a checkout beside it.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf/config.yaml").exists() else _PACKAGE.parent / "conf"

_global_hydra_lock = threading.Lock()


class Presets:
    """The packaged presets, and before them a user's in `config_directory`."""

    def __init__(self, config_directory: Path | None = None) -> None:
        if config_directory and not config_directory.is_dir():
            raise InputError(f"the config directory {config_directory} does not exist")
        self._user_directories = [config_directory.resolve()] if config_directory else []
        # The jobs of a sweep share few combinations of presets.
        self._load_config = functools.cache(self._load_uncached_config)
        self._find_files = functools.cache(self._find_uncached_files)

    def list_options(self, group: str) -> list[str]:
        is_hydras = group.startswith("hydra/")
        return self._loader.get_group_options(group) if is_hydras else [*self._find_files(group)]

    def is_option(self, group: str, name: Any) -> bool:
        if group == "adversary" and (parts := _split_parts(name)):
            return all(self.is_option(group, part) for part in parts)
        is_plugin = isinstance(name, str) and ":" in name
        return group in PLUGIN_BASE_PRESETS if is_plugin else name in self.list_options(group)

    def resolve_option(self, group: str, name: Any) -> str:
        """Return the name of a preset or the import path of a plug-in. Refuse anything else.

        Several adversaries are joined by PART_SEPARATOR.
        """
        if group == "adversary" and (parts := _split_parts(name)):
            return PART_SEPARATOR.join(self.resolve_option(group, part) for part in parts)
        if self.is_option(group, name):
            return str(name)
        options = ", ".join(self.list_options(group))
        if group == "env":
            options += ". Any Gymnasium id works as env=gym env.id=ID"
        elif group in PLUGIN_BASE_PRESETS:
            options += ", or name your own class as module:Class"
        raise InputError(f"unknown {group} {name!r}; choose from {options}")

    def find_file(self, group: str, name: Any) -> Path:
        return self._find_files(group)[self.resolve_option(group, name)]

    def compose_config(self, choices: Mapping[str, str]) -> DictConfig:
        """Hydra's whole config, with its own node. Callers share it, so copy it to change it."""
        bases = {group: PLUGIN_BASE_PRESETS[group] for group in _find_plugins(choices)}
        presets = {**choices, **bases}
        if _split_parts(choices.get("adversary")):
            presets["adversary"] = "combined"
        return self._load_config("config", *(f"{key}='{presets[key]}'" for key in sorted(presets)))

    def compose_assignments(self, choices: Mapping[str, str]) -> list[Assignment]:
        """What the chosen presets set, by section. Later entries win."""
        config = self.compose_config(choices)
        values = _extract_settings(config)
        for group in _find_plugins(choices):
            values[group]["name"] = choices[group]
        if parts := _split_parts(choices.get("adversary")):
            values["adversary"] = self._combine_adversaries(parts, choices)
        env_adversary = values.pop("adversaries", {}).get(values["adversary"]["name"], {})
        conditional = list(self.select_conditional(values.pop("when", None), choices))
        algorithm = f"+algorithm='{config.hydra.runtime.choices.algorithm}'"
        items = [
            *values.items(),
            ("adversary", env_adversary),
            *conditional,
            *_extract_settings(self._load_config(None, algorithm)).items(),
        ]
        return [Assignment(key, value) for key, value in items]

    def select_conditional(
        self, when: Any, choices: Mapping[str, str]
    ) -> Iterator[tuple[str, Any]]:
        """The values of a `when` section whose conditions hold, as in `env=hopper: {...}`."""
        when = when or {}
        if not (isinstance(when, dict) and all(isinstance(x, dict | None) for x in when.values())):
            raise InputError("`when` must map conditions such as env=hopper to settings")
        chosen = {**self.compose_config(choices).hydra.runtime.choices, **choices}
        for condition, values in when.items():
            group, _, name = str(condition).partition("=")
            if group not in GROUPS:
                raise InputError(f"when: {condition} must name one of {', '.join(GROUPS)}")
            if chosen[group] == self.resolve_option(group, name) and values:
                yield from values.items()

    def _combine_adversaries(self, parts: list[str], choices: Mapping[str, str]) -> dict[str, Any]:
        """Each part has the strength and the options that it would have alone."""
        options: dict[str, Any] = {}
        strengths = {}
        for part in parts:
            for each in self.compose_assignments({**choices, "adversary": part}):
                options |= each.value if each.key == "adversary" else {}
            name = options.pop("name")
            if name in strengths:
                raise InputError(f"adversary=[{','.join(parts)}] holds {name} twice")
            strengths[name] = options.pop("strength", 0.0)
        return options | {"name": "combined", "strength": 1.0, "parts": strengths}

    def _find_uncached_files(self, group: str) -> dict[str, Path]:
        directories = (directory / group for directory in (CONF, *self._user_directories))
        paths = {path.stem: path for each in directories for path in each.glob("*.yaml")}
        return dict(sorted(paths.items()))

    def _load_uncached_config(self, name: str | None, *overrides: str) -> DictConfig:
        try:
            return self._loader.load_configuration(name, [*overrides], RunMode.RUN)
        except HydraException as error:
            reason = str(error.__cause__ or error).strip().partition("\n")[0]
            raise InputError(f"can't combine the presets: {reason}") from None

    @functools.cached_property
    def _loader(self) -> ConfigLoader:
        """Hydra's global instance is restored, because the caller may be a Hydra app itself."""
        # Hydra 1.3 warns without `version_base`, and 1.4 with it.
        with _global_hydra_lock, warnings.catch_warnings(action="ignore"):
            previous_app = GlobalHydra.instance().hydra
            GlobalHydra.instance().clear()
            try:
                initialize_config_dir(str(CONF), version_base=None)
                loader = GlobalHydra.instance().config_loader()
            finally:
                GlobalHydra.instance().hydra = previous_app
        sources = loader.get_sources()
        for directory in self._user_directories:
            sources.insert(1, _UserSource("user", f"file://{directory}"))  # after Hydra's own
        return loader


class _UserSource(ConfigSource):
    """Reads a user's presets by the rules of their other files, which Hydra's reader lacks."""

    @staticmethod
    def scheme() -> str:
        return "file"

    def load_config(self, config_path: str) -> ConfigResult:
        text, content = read_yaml_file(self._get_file(config_path))
        package = re.search(r"^\s*#\s*@package\s+(\S+)", text, re.MULTILINE)
        config = OmegaConf.create(infer_types(_remove_empty_keys(content)))
        header = {"package": package[1] if package else None}
        return ConfigResult(self.provider, self.full_path(), config, header)

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return self._get_file(config_path).is_file()

    def list(self, config_path: str, results_filter: Any) -> Any:
        return sorted(path.stem for path in Path(self.path, config_path).glob("*.yaml"))

    def _get_file(self, config_path: str) -> Path:
        return Path(self.path, config_path.removesuffix(".yaml") + ".yaml")


def _remove_empty_keys(value: Any) -> Any:
    """Hydra would replace a whole section of an earlier preset by the None of an empty one."""
    if not isinstance(value, dict):
        return value
    return {key: _remove_empty_keys(item) for key, item in value.items() if item is not None}


def _split_parts(name: Any) -> list[str]:
    """The names in a list of adversaries, or none for a single name."""
    if isinstance(name, list):
        return list(map(str, name))
    return str(name).split(PART_SEPARATOR) if PART_SEPARATOR in str(name) else []


def _find_plugins(choices: Mapping[str, str]) -> list[str]:
    return [group for group, name in choices.items() if ":" in name]


def _extract_settings(config: DictConfig) -> dict[str, Any]:
    keys = [str(key) for key in config if key != "hydra"]
    values: Any = OmegaConf.to_container(OmegaConf.masked_copy(config, keys))
    return dict(values)
