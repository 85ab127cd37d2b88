"""Finding what a Python callable refers to: its variables, torch modules and random generators."""

import copy
import enum
import functools
import logging
import operator
import pickle
import random
import sysconfig
import types
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

MAX_OBJECT_COUNT = 20_000
MAX_ELEMENT_COUNT = 10_000  # larger arrays and containers are taken to be constants

_LIBRARY_DIRECTORIES = sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")
_GENERATOR_TYPES = np.random.Generator, np.random.RandomState, random.Random, torch.Generator
_SCALAR_TYPES = int, float, complex, str, bytes, np.generic, enum.Enum, types.NoneType
_CONTAINER_TYPES = list, tuple, set, deque


class Variable:
    """A dictionary's item, or an attribute of any other `owner`."""

    def __init__(self, owner: Any, name: Any) -> None:
        self.owner, self.name, self.key = owner, name, (id(owner), name)

    def get_value(self) -> Any:
        """`Ellipsis` if the variable is unbound."""
        with suppress(KeyError, AttributeError, ValueError):
            is_item = isinstance(self.owner, dict)
            return self.owner[self.name] if is_item else getattr(self.owner, self.name)
        return ...

    def serialize(self) -> bytes:
        """Empty if the value can't be pickled."""
        with suppress(pickle.PicklingError, AttributeError, TypeError):
            return pickle.dumps(self.get_value())
        return b""

    def set_value(self, value: Any) -> None:
        is_item = isinstance(self.owner, dict)
        if value is not ...:
            (operator.setitem if is_item else setattr)(self.owner, self.name, value)
        elif self.get_value() is not ...:
            (operator.delitem if is_item else delattr)(self.owner, self.name)


class Snapshot:
    """The values of `variables` at one time."""

    def __init__(self, variables: list[Variable]) -> None:
        self._contents = {each.key: each.serialize() for each in variables}
        # One copy for all values, so that variables that share an object still do.
        self._values = copy.deepcopy({each.key: each.get_value() for each in variables})

    def is_modified(self, variable: Variable) -> bool:
        return variable.serialize() != self._contents.get(variable.key, pickle.dumps(...))

    def restore(self, variable: Variable) -> None:
        variable.set_value(self._values.get(variable.key, ...))


class References:
    """What `root` reaches through closures, globals, attributes and containers."""

    def __init__(self, root: Any) -> None:
        self.variables: list[Variable] = []  # those that hold plain data
        self.modules: list[nn.Module] = []
        self.generators: list[Any] = []
        queue = deque([root])
        visited: dict[int, Any] = {}
        while queue and len(visited) < MAX_OBJECT_COUNT:
            value = queue.popleft()
            if id(value) in visited or isinstance(value, type | types.ModuleType | logging.Logger):
                continue
            visited[id(value)] = value
            if isinstance(value, _GENERATOR_TYPES):
                self.generators.append(value)
                continue
            if isinstance(value, nn.Module):
                self.modules.append(value)
            queue.extend(_list_constants(value))
            for owner, name in _list_variables(value):
                variable = Variable(owner, name)
                if _is_plain_data(content := variable.get_value()):
                    self.variables.append(variable)
                else:
                    queue.append(content)


def _list_constants(value: Any) -> list[Any]:
    """References that can't be reassigned."""
    if isinstance(value, types.MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, _CONTAINER_TYPES):
        return list(value) if len(value) <= MAX_ELEMENT_COUNT else []
    methods = [each for base in type(value).__mro__ for each in vars(base).values()]
    return [each for each in methods if _is_user_function(each)]


def _list_variables(value: Any) -> Iterator[tuple[Any, Any]]:
    namespace = value if isinstance(value, dict) else getattr(value, "__dict__", None)
    if isinstance(namespace, dict):
        yield from ((namespace, name) for name in list(namespace))
    yield from ((value, name) for name in getattr(type(value), "__slots__", ()))
    if isinstance(value, types.FunctionType):
        yield from ((cell, "cell_contents") for cell in value.__closure__ or ())
    if _is_user_function(value):
        yield from ((value, name) for name in ("__defaults__", "__kwdefaults__"))
        yield from ((value.__globals__, name) for name in value.__code__.co_names)


def _is_user_function(value: Any) -> bool:
    return isinstance(value, types.FunctionType) and not value.__code__.co_filename.startswith(
        _LIBRARY_DIRECTORIES
    )


def _is_plain_data(value: Any, max_depth: int = 8) -> bool:
    if isinstance(value, np.ndarray):
        return value.size <= MAX_ELEMENT_COUNT and not value.dtype.hasobject
    if isinstance(value, Tensor):
        return value.numel() <= MAX_ELEMENT_COUNT and not (
            value.requires_grad or isinstance(value, nn.Parameter)
        )
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, _CONTAINER_TYPES):
        is_small = max_depth > 0 and len(value) <= MAX_ELEMENT_COUNT
        return is_small and all(_is_plain_data(item, max_depth - 1) for item in value)
    return isinstance(value, _SCALAR_TYPES)
