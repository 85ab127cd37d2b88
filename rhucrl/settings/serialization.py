"""Settings as text. YAML and the command line share one rule for what a scalar means."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, ClassVar

import yaml

KEYWORDS = {
    **dict.fromkeys(["true", "yes", "on"], True),
    **dict.fromkeys(["false", "no", "off"], False),
    **dict.fromkeys(["null", "~"], None),
}


class UntypedText(str):
    """An unquoted scalar as the user wrote it. The type of its setting decides what it means."""


def infer_types(value: Any) -> Any:
    """Replace each `UntypedText` in `value` by a bool, None, a decimal number or a `str`."""
    if isinstance(value, Mapping):
        return {_infer_key(key): infer_types(item) for key, item in value.items()}
    if isinstance(value, list):
        return [infer_types(item) for item in value]
    if not isinstance(value, UntypedText):
        return value
    text = value.lower()
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(re.sub(r"\.(inf|nan)$", r"\1", text))
    return KEYWORDS.get(text, str(value))


def _infer_key(key: Any) -> Any:
    number = infer_types(key)
    return number if type(number) is int or not isinstance(key, str) else str(key)


class _Loader(yaml.SafeLoader):
    """Without YAML 1.1's implicit types, in which 050 is 40 and 1:30 is 90."""

    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        "<": yaml.SafeLoader.yaml_implicit_resolvers["<"],  # the merge key
        None: [("!untyped", re.compile(""))],
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                problem = f"found duplicate key {key.value}"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = None if isinstance(infer_types(UntypedText(data)), str) else "'"
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Loader.add_constructor("!untyped", lambda _, node: UntypedText(node.value) or None)
_Dumper.add_representer(str, _Dumper.represent_str)


def load_yaml(text: str) -> Any:
    """Unquoted scalars are `UntypedText`, and a key without a value has None."""
    return yaml.load(text, _Loader)


def dump_yaml(values: Mapping[str, Any]) -> str:
    """YAML from which both `load_yaml` and `yaml.safe_load` recover `values`."""
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
