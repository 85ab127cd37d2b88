"""The GPs against dense solves that share no code with them."""

import functools
import math

import gpytorch
import numpy as np
import pytest
import torch
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist

from rhucrl.errors import InputError
from rhucrl.models.gp import ExactGP, SparseGP
from rhucrl.settings.gp import GPSettings
from rhucrl.streams import Streams

QUICK = {"fit_points": 200}
SMOOTH = 7.0  # from below this speed, no step reaches the limit
both = pytest.mark.parametrize("kind", [ExactGP, SparseGP])


def streams(*purpose):
    return Streams([0], torch.device("cpu"), *purpose)


def pendulum(rows, purpose="data", angles=math.pi, speeds=8.0):
    """Pendulum's step from states within `angles` of the bottom, with its speed limit."""
    angle, speed, torque = (2 * streams(purpose).uniform(3, rows) - 1).unbind(1)
    angle, speed, torque = math.pi + angles * angle, speeds * speed, 2 * torque
    next_speed = (speed + 0.75 * angle.sin() + 0.15 * torque).clamp(-8, 8)
    next_angle = angle + 0.05 * next_speed
    inputs = torch.stack([angle.cos(), angle.sin(), speed, torque], -1)
    following = torch.stack([next_angle.cos(), next_angle.sin(), next_speed], -1)
    return inputs, following - inputs[..., :3]


def standardise(tables, like):
    pairs = zip(tables, like, strict=True)
    return [(table - data.mean(1)) / data.std(1) for table, data in pairs]


def all_valid(inputs, targets):
    return inputs, targets, torch.ones(inputs.shape[:2], dtype=torch.bool)


def fit(kind, inputs, targets, **settings):
    model = kind(GPSettings(**QUICK | settings), inputs.shape[-1], targets.shape[-1], streams())
    model.fit(*all_valid(inputs, targets), streams())
    return model


@functools.cache
def fitted(kind, rows, noise, speeds=8.0, **settings):
    """A model, its data, and held-out queries with their answers."""
    raw = pendulum(rows, speeds=speeds)
    inputs, targets = standardise(raw, raw)
    targets += noise * streams("noise").normal(rows, 3)
    held_out = standardise(pendulum(200, "queries", speeds=speeds), raw)
    return fit(kind, inputs, targets, **settings), all_valid(inputs, targets), *held_out


def dense_solve(model, data, queries, output):
    """Mean, σ, their input gradients and the information gain, by the textbook formulas."""
    lengthscale, signal, noise = (part.numpy() for part in model.get_hyperparameters(0))
    signal, noise = signal[output], noise[output]
    inputs, targets, queries = (part[0].double().numpy() for part in (*data[:2], queries))

    def kernel_and_slope(left):
        r = math.sqrt(5) * cdist(left / lengthscale, inputs / lengthscale)
        decay = signal**2 * np.exp(-r)
        return (1 + r + r**2 / 3) * decay, -5 / 3 * (1 + r) * decay

    factor = cho_factor(kernel_and_slope(inputs)[0] + noise**2 * np.eye(len(inputs)))
    cross, slope = kernel_and_slope(queries)
    cross_gradient = slope[..., None] * (queries[:, None] - inputs) / lengthscale**2
    weights, solved = cho_solve(factor, targets[:, output]), cho_solve(factor, cross.T).T
    deviation = np.sqrt(signal**2 - (cross * solved).sum(1))
    return {
        "mean": cross @ weights,
        "epistemic": deviation,
        "mean gradient": np.einsum("qnd,n->qd", cross_gradient, weights),
        "epistemic gradient": -np.einsum("qnd,qn->qd", cross_gradient, solved) / deviation[:, None],
        "gain": np.log(np.diag(factor[0]) / noise).sum(),
    }


def relative_errors(predict, queries, expected, output):
    queries = queries.double().requires_grad_()
    prediction, found = predict(queries), {}
    for name in ("mean", "epistemic"):
        values = getattr(prediction, name)[0, :, output]
        (gradient,) = torch.autograd.grad(values.sum(), queries, retain_graph=True)
        found |= {name: values.detach().numpy(), f"{name} gradient": gradient[0].numpy()}
    return {
        name: np.linalg.norm(values - expected[name]) / np.linalg.norm(expected[name])
        for name, values in found.items()
    }


@pytest.mark.parametrize(("rows", "output"), [(200, 0), (801, 1), (3000, 2)])
def test_the_exact_posterior_and_its_gradients_match_a_dense_solve(rows, output):
    model, data, queries, _ = fitted(ExactGP, rows, 0.0)
    expected = dense_solve(model, data, queries, output)
    errors = relative_errors(functools.partial(model.posterior, *data), queries, expected, output)
    assert max(errors.values()) < 1e-6, errors
    assert model.information_gain()[0, output] == pytest.approx(expected["gain"], rel=1e-5)


@both
def test_forward_is_exact_while_the_basis_holds_all_points(kind):
    model, data, queries, _ = fitted(kind, 120, 0.0)
    for output in range(3):
        expected = dense_solve(model, data, queries, output)
        errors = relative_errors(model, queries, expected, output)
        assert max(errors.values()) < 1e-4, errors
        assert model.information_gain()[0, output] == pytest.approx(expected["gain"], rel=1e-4)


@pytest.mark.parametrize("rows", [200, 801, 3000])
@pytest.mark.parametrize("noise", [0.0, 0.1])
def test_forward_stays_near_the_exact_posterior_and_admits_the_difference(rows, noise):
    model, data, queries, _ = fitted(ExactGP, rows, noise)
    exact, fast = model.posterior(*data, queries), model(queries)
    difference = (fast.mean - exact.mean).abs()
    ratio = fast.epistemic / exact.epistemic
    assert difference.square().mean().sqrt() < 0.05
    assert (difference < 2 * fast.epistemic).float().mean() > 0.85  # the rest is at the kink
    assert ratio.min() > 0.95
    assert noise == 0 or ratio.median() < 1.2


@both
def test_a_larger_basis_converges_to_the_dense_solve(kind):
    errors = []
    for size in (32, 128, 512):
        model, data, queries, _ = fitted(kind, 801, 0.1, rank=size, inducing_points=size)
        expected = dense_solve(model, data, queries, 2)
        errors.append(relative_errors(model, queries, expected, 2))
        assert model.information_gain()[0, 2] > expected["gain"] - 1e-3
    for name, finest in errors[2].items():
        assert errors[0][name] > errors[1][name] > finest
        assert finest < 0.02


def test_the_learned_hyperparameters_are_a_maximum_of_the_likelihood():
    model, data, _, _ = fitted(ExactGP, 150, 0.1, fit_steps=100)
    inputs, targets = (part[0].double().numpy() for part in data[:2])

    def likelihood(lengthscale, signal, noise):
        r = math.sqrt(5) * cdist(inputs / lengthscale, inputs / lengthscale)
        shape, total = (1 + r + r**2 / 3) * np.exp(-r), 0
        for scale, deviation, target in zip(signal, noise, targets.T, strict=True):
            matrix = scale**2 * shape + deviation**2 * np.eye(len(r))
            total -= target @ np.linalg.solve(matrix, target) + np.linalg.slogdet(matrix)[1]
        return total

    best = [part.numpy() for part in model.get_hyperparameters(0)]
    for factors in [*(1 + 0.5 * np.eye(3)), *(1 - 0.4 * np.eye(3))]:
        moved = (part * factor for part, factor in zip(best, factors, strict=True))
        assert likelihood(*moved) < likelihood(*best)


@pytest.mark.parametrize("noise", [(0.3, 0.02, 0.1), (0, 0, 0.01)])
def test_each_output_gets_its_own_noise_also_after_a_noise_free_fit(noise):
    raw = pendulum(400, speeds=SMOOTH)
    inputs, targets = standardise(raw, raw)
    model = fit(ExactGP, inputs, targets)
    assert model(inputs).aleatoric.max() < 1e-3
    noisy = targets + torch.tensor(noise) * streams("noise").normal(400, 3)
    model.fit(*all_valid(inputs, noisy), streams())
    assert model(inputs).aleatoric[0, 0].tolist() == pytest.approx(noise, rel=0.3, abs=2e-3)


@both
def test_the_top_stays_uncertain_until_it_is_visited(kind):
    bottom, everywhere = pendulum(200, angles=0.6, speeds=2), pendulum(400, "later")
    top = torch.tensor([[[1.0, 0, 0, 0]]])
    model = kind(GPSettings(**QUICK), 4, 3, streams())
    deviations = []
    for raw in (bottom, [torch.cat(pair, 1) for pair in zip(bottom, everywhere, strict=True)]):
        model.fit(*all_valid(*standardise(raw, raw)), streams())
        deviations.append(model(*standardise([top], raw[:1])).epistemic)
    assert deviations[0].min() > 0.5  # of the targets' whole spread
    assert deviations[1].max() < 0.1


@both
@pytest.mark.parametrize("rows", [1, 300])
def test_one_point_repeated_is_learned_there_and_nowhere_else(kind, rows):
    model = fit(kind, torch.ones(1, rows, 2), torch.full((1, rows, 1), 0.5))
    mean, epistemic, _ = model(torch.tensor([[[1.0, 1.0], [9.0, 9.0]]]))
    torch.testing.assert_close(mean.flatten(), torch.tensor([0.5, 0]), rtol=0, atol=1e-3)
    torch.testing.assert_close(epistemic.flatten(), torch.tensor([0, 1.0]), rtol=0, atol=1e-3)


def test_the_theoretical_scale_follows_from_the_gain_and_covers_the_truth():
    model, data, queries, answers = fitted(ExactGP, 200, 0.1, SMOOTH, failure_probability=0.03)
    gain = dense_solve(model, data, queries, 0)["gain"]
    scale = model.theoretical_scale()
    assert scale.shape == (1, 3)
    assert scale[0, 0] == pytest.approx(1 + math.sqrt(2 * (gain + math.log(100))), rel=1e-5)
    assert model.metrics()["theoretical_scale"] == scale.max()
    assert model.metrics()["information_gain"] == model.information_gain().sum()
    prediction = model(queries)
    assert ((prediction.mean - answers).abs() < scale[:, None] * prediction.epistemic).all()


def test_the_sparse_gp_takes_mujoco_sized_data_with_constant_columns():
    own = streams("wide")
    moving = torch.arange(23) < 20
    inputs = own.normal(200_000, 4) @ own.normal(4, 23) / 2 * moving
    targets = (inputs @ own.normal(23, 18) / 5).sin() * (torch.arange(18) < 16)
    model = fit(SparseGP, inputs[:, 500:], targets[:, 500:], inducing_points=128)
    error = model(inputs[:, :500]).mean - targets[:, :500]
    assert error.square().mean().sqrt() < 0.2 * targets.std()
    assert error[..., 16:].abs().max() == 0


def test_the_size_limit_names_the_way_out():
    settings = GPSettings()
    ExactGP.check_size(settings, 30 * 200)
    ExactGP.check_size(settings, settings.max_points)
    SparseGP.check_size(settings, 10**6)
    with pytest.raises(InputError, match=r"10,000 .* 10,001.* model=sparse_gp"):
        ExactGP.check_size(settings, settings.max_points + 1)
    with pytest.raises(InputError, match="model=sparse_gp"):
        fit(ExactGP, *pendulum(21), max_points=20)


def test_only_the_exact_gp_needs_memory_for_a_kernel_matrix():
    matrix = 8 * 10_000**2
    assert 2 * matrix < ExactGP.estimate_fit_memory(GPSettings(), 10_000, 4, 3) < 4 * matrix
    assert SparseGP.estimate_fit_memory(GPSettings(), 10_000, 4, 3) < matrix / 4


def test_gpytorchs_switches_neither_matter_nor_change():
    _, (inputs, targets, _), _, _ = fitted(ExactGP, 120, 0.0)
    expected = fit(ExactGP, inputs, targets).state_dict()
    switches = gpytorch.settings.fast_computations
    with gpytorch.settings.max_cholesky_size(10):  # as if there were more than 800 points
        found = fit(ExactGP, inputs, targets).state_dict()
        assert gpytorch.settings.max_cholesky_size.value() == 10
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert switches.log_prob.on()
    assert switches.solves.on()
    assert switches.covar_root_decomposition.on()


@pytest.mark.parametrize(
    "setting", [{"rank": 0}, {"min_noise": 1e-9}, {"max_lengthscale": math.nan}, {"norm_bound": -1}]
)
def test_bad_settings_are_named(setting):
    with pytest.raises(InputError, match=f"model.gp.{next(iter(setting))}"):
        GPSettings(**setting)
