"""What one seed's transitions can tell a model, judged by cheap regressions."""

import torch
from torch import Tensor

MAX_ROWS = 4096  # evenly spaced rows that a diagnosis uses
FEATURE_COUNT = 256
RIDGES = (1e-8, 1e-5, 1e-2)
MIN_REWARD_CORRELATION = 0.3
EXCITATION_QUANTILE = 0.8
# A smaller error, relative to the standard deviation of a step's change, is the regression's own.
MIN_RELEVANT_ERROR = 0.1


def subsample_rows(values: Tensor, count: int = MAX_ROWS) -> Tensor:
    """Up to `count` rows in their order. A fixed stride could alias with the episodes' length."""
    rows = torch.randperm(len(values), generator=torch.Generator().manual_seed(0))[:count]
    return values[rows.sort().values].cpu().double()


def find_rewarded_sides(observation: Tensor, reward: Tensor) -> Tensor:
    """For each column of `observation` [n, obs], the sign of a clear correlation with `reward`."""
    correlation = (_standardize(observation) * _standardize(reward[:, None])).mean(0)
    return correlation.sign() * (correlation.abs() > MIN_REWARD_CORRELATION)


def measure_excitation(state: Tensor, inputs: Tensor) -> Tensor:
    """How much each column of `inputs` [n, k] varies at a given `state` [n, size], in its units.

    Only that variation identifies an input's effect. A feedback law without noise has none.
    """
    state, inputs = _standardize(subsample_rows(state)), subsample_rows(inputs)
    first, second = slice(len(state) // 2), slice(len(state) // 2, None)
    residuals = []
    for train, test in (first, second), (second, first):
        predicted = _predict(state, inputs, train, test).clamp(inputs.amin(0), inputs.amax(0))
        # The nearest row covers laws that saturate or switch.
        nearest = inputs[train][torch.cdist(state[test], state[train]).argmin(1)]
        residuals.append((predicted - inputs[test]).abs().minimum((nearest - inputs[test]).abs()))
    return torch.cat(residuals).quantile(EXCITATION_QUANTILE, 0)


def compute_history_error_ratio(inputs: Tensor, history: Tensor, change: Tensor) -> float:
    """The factor by which `history` changes the held-out error of predicting `change`.

    All are [n, ...]. It is the lowest over the columns whose error is relevant, and at most 1.
    """
    inputs, history, change = (_standardize(subsample_rows(x)) for x in (inputs, history, change))
    rows = torch.arange(len(change))
    is_held_out = rows * 20 // len(rows) % 4 == 2  # five blocks
    error, error_with_history = (
        (_predict(each, change, ~is_held_out, is_held_out) - change[is_held_out]).abs().mean(0)
        for each in (inputs, torch.cat([inputs, history], -1))
    )
    ratios = (error_with_history / error).where(error > MIN_RELEVANT_ERROR, 1)
    return min(float(ratios.min()), 1.0)


def measure_outside_fraction(data: Tensor, points: Tensor) -> float:
    """The fraction of `points` that are farther from `data` than 95% of unseen data would be."""
    data, points = subsample_rows(data), subsample_rows(points)
    data, points = _standardize(data), _standardize(points, data)
    block = torch.arange(len(data)) * 5 // len(data)
    distances = torch.cdist(data, data).masked_fill(block[:, None] == block, torch.inf)
    is_outside = torch.cdist(points, data).amin(1) > distances.amin(1).quantile(0.95)
    return float(is_outside.double().mean())


def _standardize(values: Tensor, reference: Tensor | None = None) -> Tensor:
    std, mean = torch.std_mean(values if reference is None else reference, 0)
    return (values - mean) / std.where(std > 0, 1)


def _predict(
    inputs: Tensor, targets: Tensor, train: slice | Tensor, test: slice | Tensor
) -> Tensor:
    """Ridge regression on linear and random ReLU features, with each column's best ridge."""
    size, generator = inputs.shape[1], torch.Generator().manual_seed(0)
    weights = torch.randn(size + 1, FEATURE_COUNT, generator=generator, dtype=inputs.dtype)
    linear = torch.nn.functional.pad(inputs, (0, 1), value=1)
    weights[:-1] /= size**0.5
    features = torch.cat([1e3 * linear, (linear @ weights).relu()], -1)  # linear terms cost nothing
    known = features[train]
    gram, moments = known.T @ known / len(known), known.T @ targets[train] / len(known)
    identity = torch.eye(len(gram))
    predictions = torch.stack(
        [features[test] @ torch.linalg.solve(gram + ridge * identity, moments) for ridge in RIDGES]
    )
    best = (predictions - targets[test]).abs().mean(1, keepdim=True).argmin(0, keepdim=True)
    return predictions.take_along_dim(best, 0)[0]
