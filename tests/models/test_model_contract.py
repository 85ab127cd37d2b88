"""What every model must do, whatever the number of seeds, inputs and outputs."""

import copy
import functools
import io

import pytest
import torch

from rhucrl.models.ensemble import Ensemble
from rhucrl.models.gp import ExactGP, SparseGP
from rhucrl.settings.gp import GPSettings
from rhucrl.settings.model import EnsembleSettings
from rhucrl.streams import Streams
from rhucrl.testing.models import check_model

SMALL_ENSEMBLE = EnsembleSettings(4, [64, 64], 300, 128, 1e-2, 0.0, False)
SMALL_GP = GPSettings(fit_points=150, inducing_points=96)
MODELS = {
    "ensemble": functools.partial(Ensemble, SMALL_ENSEMBLE, "silu"),
    "gp": functools.partial(ExactGP, SMALL_GP),
    "sparse_gp": functools.partial(SparseGP, SMALL_GP),
}
SHAPES = [(1, 1, 1), (3, 2, 3), (2, 3, 1)]  # seeds, inputs, outputs
NOISE = 0.1

pytestmark = pytest.mark.parametrize("name", MODELS)
over_shapes = pytest.mark.parametrize("shape", SHAPES, ids=str)


def open_streams(seeds, purpose):
    return Streams(seeds, torch.device("cpu"), purpose)


def build_model(name, seeds, inputs=2, outputs=3):
    return MODELS[name](inputs, outputs, open_streams(seeds, "build"))


def compute_truth(seeds, points, outputs):
    """A different function for each seed and output."""
    phase = torch.tensor(seeds)[:, None, None] + 2 * torch.arange(outputs)
    return 1.4 * torch.sin(points.mean(-1, keepdim=True) * 1.5 + phase)


def sample_data(seeds, rows, inputs=2, outputs=3, noise=NOISE):
    own = open_streams(seeds, "data")
    points = 3.4 * (own.uniform(rows, inputs) - 0.5)
    targets = compute_truth(seeds, points, outputs) + noise * own.normal(rows, outputs)
    return points, targets, torch.ones(len(seeds), rows, dtype=torch.bool)


def sample_queries(seeds, inputs=2, rows=100):
    return 3 * (open_streams(seeds, "queries").uniform(rows, inputs) - 0.5)


def fit_model(model, seeds, data, purpose="fit"):
    model.fit(*data, open_streams(seeds, purpose))
    return model


@functools.cache
def get_fitted_model(name, shape):
    """Shared between tests, so not to be changed."""
    seeds, sizes = list(range(shape[0])), shape[1:]
    return fit_model(
        build_model(name, seeds, *sizes), seeds, sample_data(seeds, 300, *sizes)
    ), seeds


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@over_shapes
@pytest.mark.parametrize("rows", [1, 7])
def test_predictions_are_well_formed_before_and_after_a_fit(name, shape, rows):
    model, seeds = get_fitted_model(name, shape)
    for each in (build_model(name, seeds, *shape[1:]), model):
        prediction = each(sample_queries(seeds, shape[1], rows))
        for part in prediction:
            assert part.shape == (len(seeds), rows, shape[2])
            assert part.dtype == torch.float32
            assert part.isfinite().all()
        assert (prediction.epistemic > 0).all()
        assert (prediction.aleatoric > 0).all()


@over_shapes
def test_each_seed_learns_its_own_function_and_noise(name, shape):
    model, seeds = get_fitted_model(name, shape)
    points = sample_queries(seeds, shape[1])
    prediction = model(points)
    error = prediction.mean - compute_truth(seeds, points, shape[2])
    assert error.square().mean(1).sqrt().max() < NOISE / 2
    assert (prediction.aleatoric.mean(1) / NOISE - 1).abs().max() < 0.3


@over_shapes
def test_epistemic_deviation_is_larger_away_from_the_data(name, shape):
    model, seeds = get_fitted_model(name, shape)
    points = sample_queries(seeds, shape[1])
    assert (model(points + 8).epistemic.mean(1) > 3 * model(points).epistemic.mean(1)).all()


@over_shapes
@pytest.mark.parametrize("part", ["mean", "epistemic"])
def test_input_gradients_match_finite_differences(name, shape, part):
    model, seeds = get_fitted_model(name, shape)
    points = sample_queries(seeds, shape[1]).requires_grad_()

    def value(at):
        return getattr(model(at), part).sum(-1)

    (gradient,) = torch.autograd.grad(value(points).sum(), points)
    steps = 2e-3 * torch.eye(shape[1])
    slope = torch.stack([value(points + step) - value(points - step) for step in steps], -1) / 4e-3
    assert (gradient - slope).norm() < 0.02 * slope.norm()


def test_public_contract_holds(name):
    check_model(MODELS[name].func)


def test_gradients_reach_only_the_inputs_and_can_be_taken_again(name):
    model, seeds = get_fitted_model(name, SHAPES[1])
    assert not any(part.requires_grad for part in model(sample_queries(seeds)))
    first, second = sample_queries(seeds).requires_grad_(), sample_queries(seeds).requires_grad_()
    for points in (first, second):
        sum(model(points)).sum().backward()
    assert_identical(first.grad, second.grad)


def test_a_prediction_does_not_depend_on_the_other_rows(name):
    model, seeds = get_fitted_model(name, SHAPES[1])
    points = sample_queries(seeds)
    torch.testing.assert_close(tuple(model(points[:, :1])), tuple(p[:, :1] for p in model(points)))


def test_one_traced_graph_serves_before_and_after_a_fit(name):
    seeds = [0, 1]
    model = build_model(name, seeds)
    traced = torch.compile(model, fullgraph=True, backend="aot_eager")

    def with_gradient(predict):
        points = sample_queries(seeds).requires_grad_()
        prediction = predict(points)
        return *prediction, *torch.autograd.grad(sum(prediction).sum(), points)

    def storage():
        return {key: (value.data_ptr(), value.shape) for key, value in model.state_dict().items()}

    with_gradient(traced)
    before = storage()
    fit_model(model, seeds, sample_data(seeds, 40))
    assert storage() == before
    with torch.compiler.set_stance("fail_on_recompile"):
        torch.testing.assert_close(with_gradient(traced), with_gradient(model))


@pytest.mark.parametrize("neighbour", ["healthy", "nan", "empty"])
def test_a_seed_fits_the_same_alone_as_in_a_batch(name, neighbour):
    points, targets, valid = sample_data([0, 1], 200)
    valid[1, 170:] = False
    if neighbour == "nan":
        points[0], targets[0] = torch.nan, torch.nan
    valid[0] = neighbour != "empty"
    together = fit_model(build_model(name, [0, 1]), [0, 1], (points, targets, valid))
    alone = fit_model(build_model(name, [1]), [1], (points[1:], targets[1:], valid[1:]))
    for joint, single in zip(
        together(sample_queries([0, 1])), alone(sample_queries([1])), strict=True
    ):
        torch.testing.assert_close(joint[1:], single, rtol=0, atol=1e-4)
    assert together(sample_queries([0, 1])).mean[0].isnan().any() == (neighbour == "nan")


def test_invalid_rows_are_ignored(name):
    points, targets, valid = sample_data([0], 120)
    valid[:, ::3] = False
    corrupted = (part.where(valid[..., None], 50) for part in (points, targets))
    first = fit_model(build_model(name, [0]), [0], (points, targets, valid))
    second = fit_model(build_model(name, [0]), [0], (*corrupted, valid))
    assert_identical(first(sample_queries([0])), second(sample_queries([0])))


def test_constant_columns_are_harmless_also_when_they_start_to_move(name):
    points, targets, valid = sample_data([0], 200, inputs=1, outputs=1)
    still = (torch.cat([part, torch.zeros_like(part)], -1) for part in (points, targets))
    model = fit_model(build_model(name, [0], 2, 2), [0], (*still, valid))
    line = sample_queries([0], 1)
    mean = model(torch.cat([line, 0 * line], -1)).mean
    assert (
        mean - torch.cat([compute_truth([0], line, 1), 0 * line], -1)
    ).square().mean().sqrt() < NOISE
    fit_model(model, [0], sample_data([0], 200, 2, 2))
    assert (
        model(sample_queries([0])).mean - compute_truth([0], sample_queries([0]), 2)
    ).square().mean().sqrt() < NOISE


def test_a_restored_model_continues_bit_for_bit(name):
    seeds = [0, 1]
    original = fit_model(build_model(name, seeds), seeds, sample_data(seeds, 60))
    file = io.BytesIO()
    torch.save(original.state_dict(), file)
    file.seek(0)
    restored = build_model(name, [8, 9])
    restored.load_state_dict(torch.load(file, weights_only=True))
    assert_identical(restored(sample_queries(seeds)), original(sample_queries(seeds)))
    for each in (original, restored):
        fit_model(each, seeds, sample_data(seeds, 90), "next")
    assert_identical(restored.state_dict(), original.state_dict())


def test_a_fit_leaves_its_data_and_the_global_generator_alone(name):
    data = sample_data([0], 30)
    before = copy.deepcopy(data), torch.get_rng_state()
    with torch.no_grad():
        fit_model(build_model(name, [0]), [0], data)
    assert_identical((data, torch.get_rng_state()), before)


def test_more_data_shrinks_the_epistemic_deviation_but_not_the_aleatoric(name):
    few, many = (
        fit_model(build_model(name, [0]), [0], sample_data([0], rows, noise=0.3))(
            sample_queries([0])
        )
        for rows in (150, 1500)
    )
    assert many.epistemic.mean() < 0.6 * few.epistemic.mean()
    assert many.aleatoric.mean() > 0.85 * few.aleatoric.mean()
    assert many.aleatoric.mean() == pytest.approx(0.3, rel=0.15)
