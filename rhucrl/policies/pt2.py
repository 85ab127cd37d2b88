"""An interpreter for the graph in a `.pt2` file, which runs nothing but tensor operators.

`torch.export.load` unpickles weights and example inputs, passes shape expressions to `eval` and
guards to `exec`, generates Python source from the graph's names, imports the modules that tree
specifications name, and links compiled libraries. An allowlist of pickled classes would close only
the first of these, so this module reads the JSON graph and the raw tensors itself.
"""

import json
import math
import operator
import pickletools
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rhucrl.policies.errors import UntrustedContentError

# The enumerations of the serialization schema.
_DTYPES = {
    1: torch.uint8,
    2: torch.int8,
    3: torch.int16,
    4: torch.int32,
    5: torch.int64,
    6: torch.float16,
    7: torch.float32,
    8: torch.float64,
    12: torch.bool,
    13: torch.bfloat16,
}
_MEMORY_FORMATS = {1: torch.contiguous_format, 2: torch.channels_last, 4: torch.preserve_format}
_KEYWORD_ARGUMENT = 2

_LITERAL_KINDS = re.compile(r"as_(int|float|bool|string)(s|_lists)?")
_ASSERTIONS = re.compile(r"torch\.ops\.aten\.(_assert_|sym_constrain_range).*")
_ATEN_OPERATOR = re.compile(
    r"torch\.ops\.aten\.([a-z]\w*|__i?(?:and|or|xor)__|_to_copy|_(?:log_)?softmax|_unsafe_view"
    r"|_native_batch_norm_legit_no_training|_weight_norm|_local_scalar_dense)\.(\w+)"
)
_PYTHON_OPERATORS: dict[str, Callable[..., Any]] = {
    **{
        f"_operator.{name}": getattr(operator, name)
        for name in re.findall(r"\w+", "add sub mul truediv floordiv mod neg eq ne lt le gt ge")
    },
    **{f"math.{name}": getattr(math, name) for name in ("ceil", "floor", "trunc")},
    "torch.sym_max": max,
    "torch.sym_min": min,
    "torch.sym_float": float,
    "torch.ops.higher_order.wrap_with_set_grad_enabled": lambda _, graph, *inputs: graph(*inputs),
    "torch.ops.higher_order.cond": lambda test, if_true, if_false, inputs: (
        if_true if test else if_false
    )(*inputs),
}

type Values = dict[str, Any]
type Getter = Callable[[Values], Any]


@dataclass(frozen=True)
class InputSpec:
    dtype: torch.dtype
    shape: tuple[int | None, ...]  # None for a dynamic size


class ExportedGraph(nn.Module):
    """Maps the program's inputs to the list of its outputs."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        with zipfile.ZipFile(path) as archive:
            program = _read_json(archive, "models/model.json")["graph_module"]
            tensors = _read_tensors(archive, "weights") | _read_tensors(archive, "constants")
        signature = program["signature"]
        for spec in signature["output_specs"]:
            if "user_output" not in spec:
                raise UntrustedContentError(path, f"an output of kind {_unpack(spec)[0]}")
        self._graph = _Graph(program["graph"], path)
        self.input_specs: list[InputSpec] = []
        # The graph's inputs are the stored tensors, followed by the caller's.
        for index, (kind, spec) in enumerate(map(_unpack, signature["input_specs"])):
            if kind in ("parameter", "buffer", "tensor_constant"):
                self.register_buffer(f"tensor_{index}", tensors[spec[f"{kind}_name"]])
            elif kind == "user_input" and "as_tensor" in spec["arg"]:
                meta = program["graph"]["tensor_values"][_get_name(spec["arg"])]
                self.input_specs.append(
                    InputSpec(_DTYPES[meta["dtype"]], _read_sizes(meta["sizes"]))
                )
            else:
                raise UntrustedContentError(path, f"an input of kind {kind}")

    def forward(self, *inputs: Tensor) -> list[Any]:
        return self._graph(*self._buffers.values(), *inputs)


class _Graph:
    def __init__(self, graph: dict[str, Any], path: Path) -> None:
        self._path = path
        self._input_names = [_get_name(argument) for argument in graph["inputs"]]
        self._outputs = [self._parse_argument(argument) for argument in graph["outputs"]]
        nodes = [node for node in graph["nodes"] if not _ASSERTIONS.fullmatch(node["target"])]
        self._nodes = [self._parse_node(node) for node in nodes]

    def __call__(self, *inputs: Any) -> list[Any]:
        values = dict(zip(self._input_names, inputs, strict=True))
        for function, arguments, keywords, names in self._nodes:
            result = function(
                *[get(values) for get in arguments],
                **{keyword: get(values) for keyword, get in keywords},
            )
            if isinstance(result, tuple | list):
                values.update(zip(names, result, strict=True))
            elif names:
                values[names[0]] = result
        return [get(values) for get in self._outputs]

    def _parse_node(
        self, node: dict[str, Any]
    ) -> tuple[Callable[..., Any], list[Getter], list[tuple[str, Getter]], list[str]]:
        function = self._find_operator(node["target"])
        arguments, keywords, names = [], [], []
        for each in node["inputs"]:
            if each.get("kind") == _KEYWORD_ARGUMENT:
                keywords.append((each["name"], self._parse_argument(each["arg"])))
            else:
                arguments.append(self._parse_argument(each["arg"]))
        for output in node["outputs"]:
            tensors = output.get("as_tensors")
            names += [each["name"] for each in tensors] if tensors else [_get_name(output)]
        return function, arguments, keywords, names

    def _find_operator(self, target: str) -> Callable[..., Any]:
        if target in _PYTHON_OPERATORS:
            return _PYTHON_OPERATORS[target]
        if match := _ATEN_OPERATOR.fullmatch(target):
            function = getattr(getattr(torch.ops.aten, match[1], None), match[2], None)
            schema = str(getattr(function, "_schema", ""))
            # The namespace also holds `from_file`, `save` and TorchScript's global switches.
            if callable(function) and "Tensor" in schema and "filename" not in schema:
                return function  # type: ignore[no-any-return]
        raise UntrustedContentError(self._path, f"the operator {target}")

    def _parse_argument(self, argument: dict[str, Any]) -> Getter:
        kind, content = _unpack(argument)
        constant: Any
        match kind:
            case "as_tensor":
                return operator.itemgetter(content["name"])
            case "as_name":
                return operator.itemgetter(content)
            case "as_sym_int" | "as_sym_float" | "as_sym_bool" | "as_optional_tensor":
                return self._parse_argument(content)
            case "as_tensors":
                return lambda values: [values[each["name"]] for each in content]
            case "as_sym_ints" | "as_sym_floats" | "as_sym_bools" | "as_optional_tensors":
                getters = [self._parse_argument(each) for each in content]
                return lambda values: [get(values) for get in getters]
            case "as_graph":
                constant = _Graph(content["graph"], self._path)
            case "as_none":
                constant = None
            case "as_float":
                constant = float(content)  # infinities are stored as text
            case "as_scalar_type":
                constant = _DTYPES[content]
            case "as_memory_format":
                constant = _MEMORY_FORMATS[content]
            case "as_layout":
                constant = torch.strided
            case "as_device":
                constant = torch.device("cpu")
            case _ if _LITERAL_KINDS.fullmatch(kind):
                constant = content
            case _:
                raise UntrustedContentError(self._path, f"an argument of kind {kind}")
        return lambda _: constant


def _unpack(union: dict[str, Any]) -> tuple[str, Any]:
    """The schema stores a union as a dictionary with one key."""
    return next(iter(union.items()))


def _get_name(argument: dict[str, Any]) -> str:
    content = _unpack(argument)[1]
    return str(content.get("name") or content.get("as_name")) if isinstance(content, dict) else ""


def _read_sizes(sizes: list[dict[str, Any]]) -> tuple[Any, ...]:
    return tuple(size.get("as_int") for size in sizes)


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    root = archive.namelist()[0].partition("/")[0]
    if f"{root}/{name}" not in archive.namelist():
        raise UntrustedContentError(archive.filename, f"torch.export.load (it has no {name})")
    return archive.read(f"{root}/{name}")


def _read_json(archive: zipfile.ZipFile, name: str) -> Any:
    return json.loads(_read_member(archive, name))


def _read_tensors(archive: zipfile.ZipFile, group: str) -> dict[str, Tensor]:
    tensors = {}
    entries = _read_json(archive, f"data/{group}/model_{group}_config.json")["config"]
    for name, entry in entries.items():
        content = _read_member(archive, f"data/{group}/{entry['path_name']}")
        if entry["use_pickle"]:
            raise UntrustedContentError(archive.filename, _describe_pickle(name, content))
        meta = entry["tensor_meta"]
        dtype, sizes = _DTYPES[meta["dtype"]], _read_sizes(meta["sizes"])
        if content:
            storage = torch.frombuffer(bytearray(content), dtype=dtype)
            offset = meta["storage_offset"]["as_int"]
            tensors[name] = storage.as_strided(sizes, _read_sizes(meta["strides"]), offset).clone()
        else:
            tensors[name] = torch.zeros(sizes, dtype=dtype)
    return tensors


def _describe_pickle(name: str, content: bytes) -> str:
    """Name the classes in a pickled entry, without unpickling it."""
    if zipfile.is_zipfile(BytesIO(content)):
        classes = torch.serialization.get_unsafe_globals_in_checkpoint(BytesIO(content))
    else:
        texts = [text for _, text, _ in pickletools.genops(content) if isinstance(text, str)]
        classes = [".".join(texts[:2])]
    return f"{', '.join(sorted(classes)) or 'a pickle'} for {name}"
