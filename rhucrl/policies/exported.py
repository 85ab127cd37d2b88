"""Exported programs, `.pt2` and ONNX alike, behind one calling convention."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rhucrl.errors import InputError
from rhucrl.policies.errors import UntrustedContentError, check_archive, report_load_errors
from rhucrl.policies.pt2 import ExportedGraph, InputSpec
from rhucrl.policy import Policy


class ExportedPolicy(nn.Module):
    """`observation -> action`, or `(observation, state) -> (action, next_state)` if stateful.

    Takes one observation [obs] or a batch [..., obs] of any precision, and returns tensors for a
    tensor and NumPy arrays otherwise. The state defaults to zeros, as at the start of an episode.
    """

    def __init__(self, program: Callable[..., Any], input_specs: list[InputSpec]) -> None:
        super().__init__()
        shapes = [list(spec.shape) for spec in input_specs]
        if len(shapes) not in (1, 2) or any(len(each) != 2 or not each[1] for each in shapes):
            raise InputError(
                "an exported policy must take observations [batch, observation_size] and "
                f"optionally a state [batch, state_size], not inputs of shapes {shapes}"
            )
        self.program, self.input_specs = program, input_specs
        sizes = [spec.shape[1] or 0 for spec in input_specs]
        self.observation_size, self.state_size = sizes[0], sum(sizes[1:])

    def forward(self, observation: Any, state: Any = None) -> Any:
        tensor = _convert_input(observation, self.input_specs[0])
        if tensor.shape[-1:] != (self.observation_size,):
            raise InputError(
                f"the policy doesn't fit the environment: it takes observations of size "
                f"{self.observation_size}, not of shape {list(tensor.shape)}"
            )
        batch_shape = tensor.shape[:-1]
        inputs = [tensor.reshape(-1, self.observation_size)]
        if self.state_size:
            state = tensor.new_zeros(*batch_shape, self.state_size) if state is None else state
            inputs.append(_convert_input(state, self.input_specs[1]).reshape(-1, self.state_size))
        outputs: list[Any] = self._run_program(inputs)
        if len(batch_shape) != 1:
            outputs = [each.reshape(batch_shape + each.shape[1:]) for each in outputs]
        if not isinstance(observation, Tensor):
            outputs = [each.detach().numpy()[()] for each in outputs]
        return tuple(outputs) if self.state_size else outputs[0]

    def _run_program(self, inputs: list[Tensor]) -> list[Tensor]:
        if static_size := self.input_specs[0].shape[0]:
            rows = [
                self._call([row.repeat(static_size, 1) for row in input_rows])
                for input_rows in zip(*inputs, strict=True)
            ]
            return [torch.stack([row[0] for row in output]) for output in zip(*rows, strict=True)]
        return self._call(inputs)

    def _call(self, inputs: list[Tensor]) -> list[Tensor]:
        outputs = self.program(*inputs)
        outputs = [outputs] if isinstance(outputs, Tensor) else list(outputs)
        if len(outputs) != len(inputs):
            expected = "(action, next_state)" if self.state_size else "the action alone"
            raise InputError(f"the policy must return {expected}, not {len(outputs)} outputs")
        return outputs


class StatefulExportedPolicy(Policy):
    def __init__(self, module: ExportedPolicy) -> None:
        self.module = module

    def create_state(self, batch_size: int) -> Tensor:
        dtype = self.module.input_specs[1].dtype
        return torch.zeros(batch_size, self.module.state_size, dtype=dtype)

    def __call__(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        action, next_state = self.module(observation, state)
        return action, next_state


def load_exported_policy(path: Path, trusted: bool = False) -> ExportedPolicy:
    """Load a `.pt2` file. Only a `trusted` one may run code."""
    with report_load_errors(path):
        check_archive(path)
        try:
            graph = ExportedGraph(path)
        except UntrustedContentError:
            if not trusted:
                raise
            program = torch.export.load(path)
            return ExportedPolicy(program.module(), _get_input_specs(program))
        return ExportedPolicy(graph, graph.input_specs)


def is_policy_file_intact(path: Path) -> bool:
    """Whether `path` is a complete `.pt2` file that loads without running code."""
    try:
        load_exported_policy(path)
    except InputError:
        return False
    return True


def _get_input_specs(program: torch.export.ExportedProgram) -> list[InputSpec]:
    names = program.graph_signature.user_inputs
    examples = [node.meta["val"] for node in program.graph.nodes if node.name in names]
    return [
        InputSpec(each.dtype, tuple(size if isinstance(size, int) else None for size in each.shape))
        for each in examples
    ]


def _convert_input(values: Any, spec: InputSpec) -> Tensor:
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
    return tensor.to(spec.dtype)
