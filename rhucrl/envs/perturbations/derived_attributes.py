"""Keeping attributes such as `self.inertia = mass * length**2` consistent with a parameter.

The assignments are read from the source of the constructor and `reset`, and evaluated again.
"""

import ast
import copy
import inspect
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from rhucrl.envs.perturbations.attributes import get_attribute, is_number, set_attribute
from rhucrl.errors import InputError

CONSTRUCTORS = ("__init__", "__post_init__")


@dataclass(frozen=True)
class Formula:
    path: tuple[str, ...]  # of the derived attribute, from the unwrapped environment
    function: Callable[[Any], Any]  # of the object that holds it

    def compute(self, core: Any) -> Any:
        return self.function(get_attribute(core, self.path[:-1]))

    def holds(self, core: Any) -> bool:
        return np.array_equal(self.compute(core), get_attribute(core, self.path))


def set_with_dependents(
    core: Any, path: Sequence[str], formulas: Sequence[Formula], value: Any
) -> None:
    """Set an attribute, and recompute those derived ones that still equal their formula."""
    valid_formulas = [formula for formula in formulas if formula.holds(core)]
    set_attribute(core, path, value)
    for formula in valid_formulas:
        set_attribute(core, formula.path, formula.compute(core))


def find_dependents(core: Any, path: tuple[str, ...]) -> list[Formula]:
    """The formulas that depend on the attribute at `path`, in an order of evaluation."""
    formulas, changed_paths = [], [path]
    for depth in reversed(range(len(path))):
        owner = get_attribute(core, path[:depth])
        changed = {_format_reference(owner, changed[depth:]) for changed in changed_paths}
        assignments = list(_find_assignments(owner, changed))
        for name, expression, references, function in assignments:
            value = getattr(owner, name, None)
            is_numeric = is_number(value) or isinstance(value, np.ndarray)
            if not (is_numeric and references & changed) or f"self.{name}" in changed:
                continue
            formula = Formula((*path[:depth], name), _compile_expression(expression, function))
            if _can_evaluate(formula, core):
                formulas.append(formula)
                changed_paths.append(formula.path)
                changed.add(f"self.{name}")
            elif not {name, path[depth]} & _find_stored_names(owner, ["reset"]):
                raise InputError(
                    f"{'.'.join(formula.path)} is computed from {'.'.join(path)} in "
                    f"{function.__qualname__}, and can't be recomputed when the adversary changes "
                    "that. Make it a property."
                )
    return formulas


class _Assignment(NamedTuple):
    name: str
    expression: ast.expr  # with local variables substituted
    references: set[str]  # such as "self.motor.gain", also those in the methods that it calls
    function: Any


def _find_assignments(owner: Any, changed: set[str]) -> Iterator[_Assignment]:
    """Each `self.name = expression` before the first step, except copies and state variables."""
    state_names = _find_stored_names(owner, ["step"])
    for function, tree in _find_methods(owner, [*CONSTRUCTORS, "reset"]):
        pairs = sorted(_iterate_assignments(tree), key=lambda pair: pair[0].lineno)
        # A variable that is stored in an attribute stands for that attribute from then on.
        aliases: dict[str, ast.expr] = {}
        for target, value in pairs:
            source = ast.unparse(value).removeprefix("float(").removesuffix(")")
            is_preferred = source not in aliases or ast.unparse(target) in changed
            if source.isidentifier() and _get_self_attribute(target) and is_preferred:
                aliases[source] = target
        variables = dict(aliases)
        for target, value in pairs:
            expression = _Substitution(variables).visit(copy.deepcopy(value))
            name = _get_self_attribute(target)
            if isinstance(target, ast.Name) and target.id not in aliases:
                variables[target.id] = expression
            elif name and name not in state_names and not _is_copy(expression):
                trees = [expression]
                if function.__name__ in CONSTRUCTORS:
                    called = _find_self_attributes(expression)
                    trees += [tree for _, tree in _find_methods(owner, called)]
                references = {
                    ast.unparse(node)
                    for tree in trees
                    for node in ast.walk(tree)
                    if isinstance(node, ast.Attribute | ast.Subscript)
                }
                if not any("random" in reference for reference in references):
                    yield _Assignment(name, expression, references, function)


def _iterate_assignments(tree: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    def unpack(target: ast.expr, value: ast.expr) -> Iterator[tuple[ast.expr, ast.expr]]:
        if not isinstance(target, ast.Tuple):
            yield target, value
            return
        is_literal = isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts)
        for index, element in enumerate(target.elts):
            item = ast.Subscript(value, ast.Constant(index))
            yield from unpack(element, value.elts[index] if is_literal else item)  # type: ignore[attr-defined]

    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                yield from unpack(target, node.value)


class _Substitution(ast.NodeTransformer):
    def __init__(self, variables: dict[str, ast.expr]) -> None:
        self._variables = variables

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._variables.get(node.id, node)


def _find_methods(owner: Any, names: Sequence[str]) -> list[tuple[Any, ast.AST]]:
    """The methods `names` in all base classes, and those that they call, with syntax trees."""
    methods, pending = [], list(names)
    for name in pending:
        for base in reversed(type(owner).__mro__):
            function = vars(base).get(name)
            function = function.fget if isinstance(function, property) else function
            if inspect.isfunction(function) and (tree := _parse_function(function)):
                methods.append((function, tree))
                pending += [name for name in _find_self_attributes(tree) if name not in pending]
    return methods


@cache
def _parse_function(function: Any) -> ast.AST | None:
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):  # generated, or typed into an interpreter
        return None


def _find_stored_names(owner: Any, method_names: Sequence[str]) -> set[str]:
    return {
        name
        for _, tree in _find_methods(owner, method_names)
        for node in ast.walk(tree)
        if isinstance(getattr(node, "ctx", None), ast.Store)
        and (name := _get_self_attribute(node.value if isinstance(node, ast.Subscript) else node))
    }


def _find_self_attributes(tree: ast.AST) -> list[str]:
    return list(dict.fromkeys(filter(None, map(_get_self_attribute, ast.walk(tree)))))


def _get_self_attribute(node: ast.AST) -> str | None:
    match node:
        case ast.Attribute(value=ast.Name(id="self"), attr=name):
            return name
    return None


def _is_copy(expression: ast.expr) -> bool:
    """`self.nominal_mass = self.mass` is meant to keep the unperturbed value."""
    text = ast.unparse(expression).removeprefix("float(").removesuffix(")")
    return text.removeprefix("self.").isidentifier()


def _format_reference(owner: Any, path: Sequence[str]) -> str:
    text = "self"
    for name in path:
        text += f"[{name!r}]" if isinstance(owner, dict) else f".{name}"
        owner = get_attribute(owner, [name])
    return text


def _compile_expression(expression: ast.expr, function: Any) -> Callable[[Any], Any]:
    parameters = inspect.signature(function).parameters.values()
    defaults = {parameter.name: parameter.default for parameter in parameters}
    namespace = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals) | defaults
    return eval(f"lambda self: ({ast.unparse(expression)})", namespace)  # type: ignore[no-any-return]


def _can_evaluate(formula: Formula, core: Any) -> bool:
    try:
        return formula.holds(core)
    except Exception:
        return False
