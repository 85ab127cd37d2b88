"""Writing policies as ONNX files, and running such files with onnx's reference evaluator."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rhucrl.errors import InputError
from rhucrl.policies.errors import report_load_errors
from rhucrl.policies.exported import ExportedPolicy
from rhucrl.policies.pt2 import InputSpec

try:
    import onnx
    from onnx.reference import ReferenceEvaluator
except ImportError as missing:
    raise InputError("ONNX files need the onnx extra: pip install 'rhucrl[onnx]'") from missing

PARITY_ROW_COUNT = 256
PARITY_TOLERANCE = 1e-4  # relative to the largest magnitude of each output
UNBOUNDED = 1e30  # environments often write the largest float32 for "no bound"


def load_onnx_policy(path: Path) -> ExportedPolicy:
    with report_load_errors(path):
        model = onnx.load_model_from_string(path.read_bytes())
        if _has_external_data(model):
            raise InputError(
                f"{path} keeps its weights in another file; make it self-contained with "
                "onnx.save(onnx.load(path), path)"
            )
        return _build_policy(model)


def convert_to_onnx(policy: ExportedPolicy, signals: dict[str, Any]) -> bytes:
    """A self-contained model with `signals` as metadata, verified to act as `policy` does."""
    specs, batch = policy.input_specs, torch.export.Dim("batch")
    examples = tuple(torch.zeros(2, spec.shape[1] or 0, dtype=spec.dtype) for spec in specs)
    program = torch.export.export(
        policy, examples, dynamic_shapes=[{0: batch}] * len(specs), strict=False
    )
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it reports that torchvision is absent
    with warnings.catch_warnings(action="ignore"):
        converted = torch.onnx.export(
            program,
            input_names=["observation", "state"][: len(specs)],
            output_names=["action", "next_state"][: len(specs)],
            dynamic_shapes=[{0: batch}] * len(specs),
            verbose=False,
        )
    assert converted is not None
    model = converted.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with paths of this machine
    onnx.helper.set_model_props(model, {key: json.dumps(each) for key, each in signals.items()})
    onnx.checker.check_model(model)
    unbounded = [{"low": None, "high": None}] * policy.observation_size
    observations = _sample_observations(signals.get("observations", unbounded))
    _check_parity(_build_policy(model), policy, observations)
    return bytes(model.SerializeToString())


def _build_policy(model: onnx.ModelProto) -> ExportedPolicy:
    evaluator = ReferenceEvaluator(model)
    weight_names = {tensor.name for tensor in model.graph.initializer}
    inputs = {each.name: each for each in model.graph.input if each.name not in weight_names}

    def run_model(*tensors: Tensor) -> list[Tensor]:
        arrays = {name: each.numpy() for name, each in zip(inputs, tensors, strict=True)}
        return [torch.from_numpy(np.array(each)) for each in evaluator.run(None, arrays)]

    specs = []
    for tensor_type in (each.type.tensor_type for each in inputs.values()):
        example = np.empty(0, onnx.helper.tensor_dtype_to_np_dtype(tensor_type.elem_type))
        shape = tuple(max(size.dim_value, 0) or None for size in tensor_type.shape.dim)
        specs.append(InputSpec(torch.from_numpy(example).dtype, shape))
    return ExportedPolicy(run_model, specs)


def _has_external_data(message: Any) -> bool:
    """Search all nested messages, since subgraphs and attributes hold tensors too."""
    if isinstance(message, onnx.TensorProto):
        return bool(message.data_location == onnx.TensorProto.EXTERNAL)
    return any(
        _has_external_data(child)
        for field, value in message.ListFields()
        if field.message_type
        for child in ([value] if hasattr(value, "ListFields") else value)
    )


def _sample_observations(signals: list[dict[str, Any]]) -> Tensor:
    """Uniform within finite bounds, and normal with scales from 0.01 to 10 elsewhere."""
    low, high = (np.array([each[key] for each in signals], float) for key in ("low", "high"))
    generator, shape = np.random.default_rng(0), (PARITY_ROW_COUNT, len(signals))
    is_bounded = (low > -UNBOUNDED) & (high < UNBOUNDED)
    uniform = generator.uniform(np.where(is_bounded, low, 0), np.where(is_bounded, high, 0), shape)
    normal = generator.normal(size=shape) * np.logspace(-2, 1, PARITY_ROW_COUNT)[:, None]
    return torch.from_numpy(np.where(is_bounded, uniform, normal))


def _check_parity(converted: ExportedPolicy, policy: ExportedPolicy, observations: Tensor) -> None:
    """Compare a batch and a single row, over three steps so that the state is not all zeros."""
    for batch in (observations, observations[:1]):
        state = None
        for step in range(3):
            outputs = [each(batch.roll(step, 0), state) for each in (converted, policy)]
            actual, expected = outputs if policy.state_size else ([each] for each in outputs)
            for one, other in zip(actual, expected, strict=True):
                error = float((one - other).abs().max())
                if not error <= PARITY_TOLERANCE * max(float(other.abs().max()), 1):
                    raise InputError(f"the ONNX model differs from the policy by up to {error:g}")
            state = expected[-1] if policy.state_size else None
