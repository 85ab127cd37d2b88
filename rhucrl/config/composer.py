"""Layering: the schema's defaults, presets, an audited run's settings, files, then overrides."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rhucrl.config.assignments import Assignment, Sweep, collect_last_values, is_hydra_key
from rhucrl.config.audits import AUDITED_RUN, add_audit_defaults, check_import_paths
from rhucrl.config.files import read_config_file
from rhucrl.config.presets import GROUPS, Presets
from rhucrl.config.schema import Schema
from rhucrl.errors import InputError
from rhucrl.settings.identity import flatten_settings
from rhucrl.settings.run import AuditRunSettings, RunSettings, TrainSettings
from rhucrl.settings.serialization import infer_types

FILE_KEYS = ("experiment", "config")
# Prefixes of the keys that define a preset. With another preset's values it would not be itself.
DEFINING_KEYS = ("env.id", "env.name", "algorithm.", "model.kwargs", "adversary.kwargs")
TRAINING_KEYS = {field.name for field in dataclasses.fields(TrainSettings)}


class Composer:
    def __init__(self, config_directory: Path | None = None) -> None:
        self.presets = Presets(config_directory)
        self._logged_messages: set[str] = set()

    def compose_settings[Settings: RunSettings](
        self, kind: type[Settings], overrides: Sequence[Assignment]
    ) -> Settings:
        """The validated settings of a single run."""
        assignments = self.include_files(overrides)
        last_values = collect_last_values(assignments)
        for key, value in last_values.items():
            if isinstance(value, Sweep):
                raise InputError(f"{key} has several values: add -m for a sweep, or write [a,b]")
            if is_hydra_key(key):
                raise InputError(f"{key} applies only to sweeps: add -m")
        assignments = [each for each in assignments if not isinstance(each.value, Sweep)]
        if issubclass(kind, AuditRunSettings):
            assignments = add_audit_defaults(str(last_values.get("policy") or ""), assignments)

        schema = Schema(kind)
        leaves = list(schema.expand_sections(assignments))
        choices, _, _ = self._extract_choices(schema, leaves)
        leaves = list(schema.expand_sections(self._apply_conditions(leaves, choices)))
        choices, values, inherited = self._extract_choices(schema, leaves)
        if any(each.key.startswith("data.disturbances") and each.value for each in values):
            choices.setdefault("adversary", "none")  # the disturbances replace the default one

        unused_keys = TRAINING_KEYS - {field.name for field in dataclasses.fields(kind)}
        preset_values = list(
            schema.expand_sections(
                each
                for each in self.presets.compose_assignments(choices)
                if each.key.partition(".")[0] not in unused_keys
            )
        )
        settings = self._build_with_inherited(schema, [*preset_values, *values], inherited)
        if isinstance(settings, AuditRunSettings):
            check_import_paths(settings)
        return settings

    def include_files(
        self, assignments: Sequence[Assignment], including_files: tuple[Path, ...] = ()
    ) -> list[Assignment]:
        """Put the content of the named files first, so that all else wins over it.

        A file may name further files, relative to its own directory.
        """
        included: list[Assignment] = []
        base_directory = including_files[-1].parent if including_files else Path()
        for each in assignments:
            if each.key not in FILE_KEYS or each.value is None:
                continue
            if isinstance(each.value, Sweep):
                raise InputError(f"{each.key} has several values: add -m for a sweep")
            if each.key == "config":
                path = base_directory / Path(str(each.value)).expanduser()
            else:
                path = self.presets.find_file(each.key, each.value)
            if path.resolve() in including_files:
                raise InputError(f"{path} includes itself")
            content = read_config_file(path)
            included += self.include_files(content, (*including_files, path.resolve()))
        return included + [each for each in assignments if each.key not in FILE_KEYS]

    def _apply_conditions(
        self, assignments: list[Assignment], choices: dict[str, str]
    ) -> Iterator[Assignment]:
        for each in assignments:
            if each.key != "when":
                yield each
                continue
            for key, value in self.presets.select_conditional(each.value, choices):
                yield Assignment(str(key), value, each.source)

    def _extract_choices(
        self, schema: Schema[Any], leaves: list[Assignment]
    ) -> tuple[dict[str, str], list[Assignment], list[Assignment]]:
        """Return the chosen presets, all other values, and the inherited ones among those.

        A value is inherited if its file chose another preset for its group than the final one.
        """
        groups = schema.sections.intersection(GROUPS)
        choices: dict[str, str] = {}
        choices_by_source: dict[str, dict[str, str]] = {}
        values: list[Assignment] = []
        for each in leaves:
            group = each.key.removesuffix(".name")
            if group in groups and (each.key == group or self.presets.is_option(group, each.value)):
                choices[group] = self.presets.resolve_option(group, each.value)
            elif each.key != "when":
                schema.check_key(each.key)
                values.append(each)
            choices_by_source[each.source] = dict(choices)

        inherited = []
        for each in values:
            group = each.key.partition(".")[0]
            if each.key == f"{group}.name" and group in groups - choices.keys():
                self.presets.resolve_option(group, each.value)  # a label needs a chosen preset
            if choices_by_source[each.source].get(group) not in (None, choices.get(group)):
                inherited.append(each)
        return choices, values, inherited

    def _build_with_inherited[Settings: RunSettings](
        self, schema: Schema[Settings], values: list[Assignment], inherited: list[Assignment]
    ) -> Settings:
        """Keep each inherited value that is valid with the final presets, and log the others."""

        def build_without(excluded: list[Assignment]) -> Settings:
            return schema.build_settings(each for each in values if each not in excluded)

        settings, dropped = build_without(inherited), inherited
        # A file that lists every setting has empty lists for the keys of other presets.
        from_user = [x for x in inherited if x.source != AUDITED_RUN and x.value not in ([], {})]
        for candidate in (each for each in from_user if not each.key.startswith(DEFINING_KEYS)):
            with suppress(InputError):
                remaining = [each for each in dropped if each != candidate]
                settings, dropped = build_without(remaining), remaining
        for each in (each for each in from_user if each in dropped):
            final_values = dict(flatten_settings(settings, dataclasses.asdict(settings)))
            group, value = each.key.partition(".")[0], infer_types(each.value)
            preset = f"{group}={final_values[f'{group}.name']}"
            message = f"Ignoring {each.key}={value} in {each.source}: it does not fit {preset}"
            if final_values.get(each.key) != value and message not in self._logged_messages:
                self._logged_messages.add(message)
                logging.getLogger(__name__).warning(message)
        return settings
