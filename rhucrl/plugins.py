"""Resolving `module:name` import paths, for built-in components and users' own alike."""

import inspect
import pkgutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rhucrl.errors import InputError

_registered_classes: dict[str, type] = {}


def register_class(plugin_class: type) -> str:
    """Return an import path for `plugin_class` that also resolves if it is a local class."""
    path = f"{plugin_class.__module__}:{plugin_class.__qualname__}"
    _registered_classes[path] = plugin_class
    return path


def import_object(path: str, setting: str) -> Any:
    """Import `module:name`, also from the working directory. Errors name `setting`."""
    if path in _registered_classes:
        return _registered_classes[path]
    # A console script, unlike `python -m`, does not search the working directory.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise InputError(f"{setting}={path} can't be imported: {error}") from error


def resolve_class[Base](
    name: str, base: type[Base], built_in: Mapping[str, str], setting: str
) -> type[Base]:
    """The subclass of `base` that `name` denotes: a key of `built_in`, or an import path."""
    plugin_class = import_object(built_in.get(name, name), setting)
    if not (isinstance(plugin_class, type) and issubclass(plugin_class, base)):
        raise InputError(f"{setting}={name} must name a subclass of rhucrl.{base.__name__}")
    if inspect.isabstract(plugin_class):
        missing = ", ".join(sorted(vars(plugin_class)["__abstractmethods__"]))
        raise InputError(f"{setting}={name} must implement {missing}")
    return plugin_class


def instantiate[Plugin](
    plugin_class: type[Plugin], setting: str, kwargs: Mapping[str, Any], *args: Any
) -> Plugin:
    """Call `plugin_class(*args, **kwargs)`. A keyword that it lacks is reported under `setting`."""
    try:
        inspect.signature(plugin_class).bind(*args, **kwargs)
    except TypeError as error:
        raise InputError(f"{setting} does not fit {plugin_class.__name__}: {error}") from error
    return plugin_class(*args, **kwargs)
