"""The contract of `rhucrl.Model`."""

import copy
import io
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rhucrl.algorithms.deep.defaults import apply_defaults, derive_small_defaults
from rhucrl.models import Model
from rhucrl.settings.model import ModelSettings
from rhucrl.settings.run import TrainSettings
from rhucrl.streams import Streams

INPUT_SIZE, OUTPUT_SIZE, ROW_COUNT, NOISE_STD = 2, 3, 120, 0.1
SEEDS = (0, 1)


def check_model(model_class: type[Model], **kwargs: Any) -> None:
    """Raise AssertionError, naming the rule, if `model_class` with `kwargs` breaks the contract."""
    settings = TrainSettings(model=ModelSettings("module:Class", kwargs))
    model_settings = apply_defaults(settings, derive_small_defaults(horizon=100)).model

    def build_model(seeds: Sequence[int]) -> Model:
        return model_class.from_settings(
            model_settings, INPUT_SIZE, OUTPUT_SIZE, _open_streams(seeds, "weights")
        )

    def fit_model(model: Model, seeds: Sequence[int], filler: float = 0.0) -> Model:
        streams = _open_streams(seeds, "data")
        inputs = streams.normal(ROW_COUNT, INPUT_SIZE)
        targets = _compute_truth(inputs) + NOISE_STD * streams.normal(ROW_COUNT, OUTPUT_SIZE)
        valid = (torch.arange(ROW_COUNT) % 5 > 0).expand(len(seeds), -1)
        with torch.no_grad():
            data = (part.where(valid[..., None], filler) for part in (inputs, targets))
            model.fit(next(data), next(data), valid, _open_streams(seeds, "fit"))
        return model

    queries = 0.5 * _open_streams(SEEDS, "queries").normal(50, INPUT_SIZE)
    model, global_state = build_model(SEEDS), torch.get_rng_state()
    layout = _describe_layout(model)
    prediction = fit_model(model, SEEDS)(queries)
    _require(torch.equal(global_state, torch.get_rng_state()), "fit must draw from `streams` alone")
    _require(_describe_layout(model) == layout, "fit must change tensors in place")
    for name, part in prediction._asdict().items():
        expected = [len(SEEDS), 50, OUTPUT_SIZE]
        _require(list(part.shape) == expected, f"{name} must have the shape {expected}")
        _require(part.dtype == torch.float32, f"{name} must be float32")
        _require(not part.requires_grad, f"{name} must be differentiable in the inputs alone")
        _require(name == "mean" or bool((part > 0).all()), f"{name} must be positive")
    error = (prediction.mean - _compute_truth(queries)).square().mean().sqrt()
    _require(
        bool(error < 2 * NOISE_STD), f"mean must fit a linear function; its RMSE is {error:.2}"
    )
    is_wider = model(queries + 8).epistemic.mean() > 2 * prediction.epistemic.mean()
    _require(bool(is_wider), "epistemic must grow away from the data")

    points = queries.clone().requires_grad_()
    _require(model(points).mean.requires_grad, "mean must be differentiable in the inputs")
    _require_close(
        model(queries[:, :1]), [x[:, :1] for x in prediction], "rows must be independent"
    )
    with_filler = fit_model(build_model(SEEDS), SEEDS, filler=50.0)(queries)
    _require_close(with_filler, prediction, "fit must ignore rows that are not valid")
    alone = fit_model(build_model(SEEDS[1:]), SEEDS[1:])(queries[1:])
    _require_close(alone, [x[1:] for x in prediction], "a seed must not depend on its batch")

    file = io.BytesIO()
    torch.save(copy.deepcopy(model.state_dict()), file)
    file.seek(0)
    restored = build_model((8, 9))
    restored.load_state_dict(torch.load(file, weights_only=True))
    _require_close(restored(queries), prediction, "state_dict must hold all that forward needs")
    refitted = (fit_model(each, SEEDS)(queries) for each in (restored, model))
    _require_close(next(refitted), next(refitted), "state_dict must hold all that fit needs")


def _open_streams(seeds: Sequence[int], purpose: str) -> Streams:
    return Streams(seeds, torch.device("cpu"), purpose)


def _compute_truth(inputs: Tensor) -> Tensor:
    return inputs @ torch.linspace(-1, 1, INPUT_SIZE * OUTPUT_SIZE).view(INPUT_SIZE, OUTPUT_SIZE)


def _describe_layout(model: Model) -> dict[str, tuple[int, torch.Size]]:
    return {name: (tensor.data_ptr(), tensor.shape) for name, tensor in model.state_dict().items()}


def _require(holds: bool, rule: str) -> None:
    if not holds:
        raise AssertionError(rule)


def _require_close(actual: Sequence[Tensor], expected: Sequence[Tensor], rule: str) -> None:
    pairs = zip(actual, expected, strict=True)
    _require(all(torch.allclose(first, second, atol=1e-3) for first, second in pairs), rule)
