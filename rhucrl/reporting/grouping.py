"""Pools runs that differ only in their seeds, and names each group by the settings that differ."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path

from rhucrl.errors import InputError
from rhucrl.reporting.loading import Run, Settings, shorten_paths
from rhucrl.reporting.seeds import Seed, Series
from rhucrl.reporting.text import DISPLAY_NAMES, compute_sort_key, format_name, format_setting

# Where and how a run was executed. None of these changes what it measures.
IGNORED_KEYS = {
    *("seed", "num_seeds", "out", "device", "threads", "env.threads"),
    *("evaluate", "evaluation_interval", "fail_below", "max_violation_rate", "audit.video"),
}
PROTOCOL_PREFIXES = ("env.", "adversary.", "audit.")
CODE_PREFIXES = ("inputs.", "input_digests.")  # of Python functions and policy files
UNLABELLED_PREFIXES = ("adversary.strength", "policy", *CODE_PREFIXES)
MAX_LABEL_SETTINGS = 4


@dataclass(frozen=True)
class Entry:
    """A seed of a run. `original` is the other run that this seed is counted from, if any."""

    run: Run
    seed: Seed
    original: Run | None

    @property
    def counted(self) -> bool:
        """An unfinished run is left out whole, so that no figure depends on its progress."""
        return self.original is None and self.seed.finished and self.run.status != "unfinished"


class Group:
    def __init__(self, runs: list[Run], user_label: str | None) -> None:
        self.runs, self.user_label = runs, user_label
        self.environment, self.adversary = runs[0].environment, runs[0].adversary
        self.strength = runs[0].strength
        self.settings = _get_relevant_settings(runs[0])
        self.code = frozenset(x for x in self.settings.items() if x[0].startswith(CODE_PREFIXES))
        self.method = ""  # the algorithm or policy, and the settings that differ, as typed
        self.label = ""  # the same in words, for figures

    @cached_property
    def entries(self) -> list[Entry]:
        """Of the copies of a seed, the most complete counts, and among equals the first by path."""
        copies = [(run, seed) for run in self.runs for seed in run.seeds]
        copies.sort(key=lambda c: (c[0].status == "unfinished", -c[1].evaluated, -c[1].finished))
        originals: dict[int, Run] = {}
        entries = []
        for run, seed in copies:
            entries.append(Entry(run, seed, originals.get(seed.number)))
            originals.setdefault(seed.number, run)
        return sorted(entries, key=lambda entry: entry.seed.number)

    @cached_property
    def series(self) -> Series:
        seeds = [entry.seed for entry in self.entries if entry.counted]
        return Series(seeds=seeds, name=self.method, label=self.label)

    def append_name(self, method: str, label: str) -> None:
        self.method = f"{self.method}, {method}" if self.method else method
        self.label = f"{self.label}, {label}" if self.label else label


def group_runs(runs: Sequence[Run], labels: Mapping[Path, str]) -> list[Group]:
    """Sorted by name and settings, never by result. A run without settings joins no group."""
    user_labels = _match_labels(runs, labels)
    pools = group_by(
        (run for run in runs if "adversary.name" in run.settings),
        lambda run: (
            user_labels.get(run.directory),
            frozenset(_get_relevant_settings(run).items()),
        ),
    )
    groups = [Group(part, key[0]) for key, pool in pools.items() for part in _split_by_code(pool)]
    for section in group_by(groups, lambda g: (g.environment, g.adversary)).values():
        for user_label, named in group_by(section, lambda g: g.user_label).items():
            _name_groups(named, _find_protocol_keys(named if user_label else section))
        _disambiguate_names(section)
    groups.sort(key=lambda g: (g.environment, g.adversary, g.strength, compute_sort_key(g.method)))
    return groups


def group_by[Item, Key: Hashable](
    items: Iterable[Item], key: Callable[[Item], Key]
) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def find_differing_keys(groups: Sequence[Group]) -> list[str]:
    keys = sorted({key for group in groups for key in group.settings})
    return [key for key in keys if len({group.settings.get(key, ...) for group in groups}) > 1]


def _get_relevant_settings(run: Run) -> Settings:
    return {key: value for key, value in run.settings.items() if key not in IGNORED_KEYS}


def _split_by_code(runs: list[Run]) -> list[list[Run]]:
    """Splits runs with equal settings where one name stood for different code."""
    settings = _get_relevant_settings(runs[0])
    results = {(s.number, *s.estimates.values()) for run in runs for s in run.seeds if s.evaluated}
    seeds_conflict = len(results) > len({number for number, *_ in results})
    has_import_path = any(":" in str(value) for value in settings.values())
    if not has_import_path and settings["env.name"] != "gym":
        return [runs]  # a preset's digest can differ by rounding between processors
    lacks_digest = "inputs.function" in settings and "input_digests.function" not in settings
    if lacks_digest or (has_import_path and seeds_conflict):
        return [[run] for run in runs]
    by_digest = group_by(runs, lambda run: run.env_digest)
    return list(by_digest.values()) if len(by_digest.keys() - {""}) > 1 else [runs]


def _match_labels(runs: Sequence[Run], labels: Mapping[Path, str]) -> dict[Path, str]:
    """The label of each run's directory. That of the innermost directory applies."""
    matched: dict[Path, str] = {}
    for directory, label in sorted(labels.items(), key=lambda item: len(item[0].resolve().parts)):
        root = directory.resolve()
        paths = [run.directory for run in runs]
        inside = [p for p in paths if p.is_relative_to(root) or p.resolve().is_relative_to(root)]
        if not inside:
            raise InputError(f"the label {label!r} is for {directory}, which has no reported run")
        if not isinstance(label, str) or not label.strip():
            raise InputError(f"the label for {directory} must be non-empty text, not {label!r}")
        matched |= dict.fromkeys(inside, label)
    return matched


def _find_protocol_keys(groups: Sequence[Group]) -> list[str]:
    """Differences in the budget, the task or its evaluation, which no algorithm implies."""
    budgets = {group.settings.get("episodes") for group in groups} - {None}
    keys = [key for key in find_differing_keys(groups) if key.startswith(PROTOCOL_PREFIXES)]
    return ["episodes"] * (len(budgets) > 1) + keys


def _name_groups(groups: Sequence[Group], protocol_keys: list[str]) -> None:
    """Other settings follow from the algorithm or the model, and are compared only within it."""
    user_label = groups[0].user_label
    subjects = group_by(groups, lambda group: (group.runs[0].kind, group.runs[0].subject))
    policies = shorten_paths([Path(subject) for kind, subject in subjects if kind == "audit"])
    prefix = "audit of " if len(policies) < len(subjects) else ""
    for (kind, subject), same_subject in subjects.items():
        name = prefix + policies[Path(subject)] if kind == "audit" else subject
        models = group_by(same_subject, lambda group: group.settings.get("model.name"))
        for same_model in models.values():
            keys = ["model.name"] * (len(models) > 1) + protocol_keys
            keys += find_differing_keys(same_model)
            for group in same_model:
                if user_label:
                    group.append_name(user_label, user_label)
                if not user_label or len(subjects) > 1:
                    group.append_name(name, name if kind == "audit" else format_name(name))
                _append_settings(group, keys)


def _append_settings(group: Group, keys: Sequence[str]) -> None:
    """A key is shortened to its last part, unless another key ends in that part."""
    settings = group.settings
    suffix_counts = Counter(key.rpartition(".")[2] for key in settings)
    keys = [
        k for k in dict.fromkeys(keys) if k in settings and not k.startswith(UNLABELLED_PREFIXES)
    ]
    keys.sort(key=lambda key: key not in ("model.name", "episodes"))
    for key in keys[:MAX_LABEL_SETTINGS]:
        suffix, value = key.rpartition(".")[2], format_setting(settings[key])
        name = "model" if key == "model.name" else suffix if suffix_counts[suffix] == 1 else key
        words = name.replace(".", " ").replace("_", " ")
        value_words = "default" if settings[key] is None else DISPLAY_NAMES.get(value, value)
        group.append_name(f"{name}={value}", f"{words} = {value_words}")
    if omitted := len(keys[MAX_LABEL_SETTINGS:]):
        group.append_name(f"+{omitted} more", f"+{omitted} more")


def _disambiguate_names(groups: Sequence[Group]) -> None:
    """Adds a run's name, unless groups with one name differ only in their strength."""
    for attribute in ("method", "label"):
        for same_name in group_by(groups, attrgetter(attribute)).values():
            variants: list[list[Group]] = []
            for same_code in group_by(same_name, attrgetter("code")).values():
                is_sweep = len({group.strength for group in same_code}) == len(same_code)
                variants += [same_code] if is_sweep else [[group] for group in same_code]
            for variant in variants if len(variants) > 1 else ():
                name = variant[0].runs[0].name
                for group in variant:
                    group.append_name(f"run={name}", f"run {name}")
