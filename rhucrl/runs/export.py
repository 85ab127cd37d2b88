"""Writing policies: a run's policy.pt2, which needs only torch, and files for deployment."""

import copy
import io
import pickle
from pathlib import Path
from types import FunctionType
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram

from rhucrl.errors import InputError
from rhucrl.policies import load_exported_policy
from rhucrl.runs.files import write_atomically
from rhucrl.runs.policies import find_parent_run, find_policy_files

# The last traced program, by structure. A run's seeds differ only in their weights.
_program_cache: dict[bytes, tuple[nn.Module, ExportedProgram]] = {}


def export_policy(policy: nn.Module, observation_size: int, path: Path) -> None:
    """Export `observation -> action` with a dynamic batch size.

    A module with a positive `state_size` attribute maps `(observation, state)` to
    `(action, next_state)`, and its state is all zeros at the start of an episode.
    """
    key = _serialize_structure(policy, observation_size)
    if key not in _program_cache:
        _program_cache.clear()
        module = copy.deepcopy(policy).eval().requires_grad_(False)
        _program_cache[key] = module, _trace_module(module, observation_size)
    program = _program_cache[key][1]
    for name, tensor in policy.state_dict().items():
        program.state_dict[name].copy_(tensor)
    content = io.BytesIO()
    torch.export.save(program, content)
    with write_atomically(path) as file:
        file.write(content.getbuffer())


def export_run(run: Path, out: Path, format: str = "onnx", seed: int | None = None) -> Path:
    """Write the policy of `seed` to `out`. `run` may also be a seed's directory or a .pt2 file."""
    if format != "onnx":
        raise InputError(f"format must be onnx, not {format}")
    if out.suffix != ".onnx":
        raise InputError(f"out must be the path of an .onnx file, not {out}")
    source = _select_policy_file(run, seed)
    policy = load_exported_policy(source)
    directory = find_parent_run(str(run))
    summary = directory and directory.read_summary()

    from rhucrl.policies.onnx_format import convert_to_onnx

    content = convert_to_onnx(policy, summary.signals if summary else {})
    out.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(out) as file:
        file.write(content)
    return out


def _select_policy_file(run: Path, seed: int | None) -> Path:
    """By default, the first seed that has a policy, as in `Result.policy`."""
    files = find_policy_files(str(run), -1)  # -1: `run` names one file
    if not files:
        raise InputError(f"{run} does not exist")
    if seed is None:
        return next(iter(files.values()))
    if seed not in files:
        seeds = f"its seeds are {list(files)}" if -1 not in files else "it is a single policy"
        raise InputError(f"{run} has no policy for seed={seed}: {seeds}")
    return files[seed]


def _trace_module(module: nn.Module, observation_size: int) -> ExportedProgram:
    sizes = [size for size in (observation_size, getattr(module, "state_size", 0)) if size]
    examples = tuple(torch.zeros(2, size) for size in sizes)  # a batch of one would fix the size
    dynamic_shapes = ({0: torch.export.Dim("batch")},) * len(sizes)
    program = torch.export.export(module, examples, dynamic_shapes=dynamic_shapes)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # paths of this machine don't belong in the file
    return program


def _serialize_structure(policy: nn.Module, observation_size: int) -> bytes:
    """Everything that tracing depends on: the module, except for the values of its weights."""
    weight_ids = {id(tensor) for tensor in policy.state_dict(keep_vars=True).values()}

    class StructurePickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            if id(value) in weight_ids:
                return f"{value.dtype} {value.shape} {value.stride()}"
            return id(value) if isinstance(value, type | FunctionType) else None

    content = io.BytesIO()
    pickler = StructurePickler(content)
    pickler.fast = True  # no memo, so that equal values give equal bytes whatever their identity
    pickler.dump((policy, observation_size))
    return content.getvalue()
