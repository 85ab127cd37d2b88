"""The plausible dynamics: hallucination, noise, bounds, survival and failure."""

import numpy as np
import pytest
import torch
from toy_games import Cliff, Ramp, Tank, create_fitted_algorithm, open_streams, step_model


def predict_raw_deviations(algorithm, state, effect):
    """The model's own epistemic and aleatoric σ of the state, in its units."""
    world_model = algorithm.world_model
    prediction = world_model.model(world_model.input_scaler(torch.cat([state, effect], -1)[None]))
    return [(part * world_model.target_scaler.std)[0, :, :1] for part in prediction[1:]]


def test_only_epistemic_uncertainty_is_hallucinated():
    algorithm = create_fitted_algorithm()
    data = algorithm.buffer.transitions
    state, effect = data.observation[0], data.effect[0]
    epistemic, _ = predict_raw_deviations(algorithm, state, effect)
    pushed, mean = (step_model(algorithm, state, effect, 2.0, eta)[0] for eta in (1.0, 0.0))
    torch.testing.assert_close(pushed - mean, 2 * 1.645 * epistemic, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("weight", [0, 3])
def test_rollout_noise_combines_both_deviations(weight):
    algorithm = create_fitted_algorithm(f"model.epistemic_noise={weight} model.margin=10")
    state, effect = torch.full((1, 1), 2.0), torch.full((1, 2), 2.0)  # far from the data
    epistemic, aleatoric = predict_raw_deviations(algorithm, state, effect)
    noisy, mean = (step_model(algorithm, state, effect, noise=z)[0] for z in (1.0, 0.0))
    assert epistemic > aleatoric / 3  # or both cases would pass alike
    torch.testing.assert_close(noisy - mean, aleatoric.hypot(weight * epistemic), atol=1e-5, rtol=0)


def test_predicted_states_and_rewards_stay_near_the_data():
    algorithm = create_fitted_algorithm("model.margin=0")
    data = algorithm.buffer.transitions
    state, effect = 100 * open_streams().normal(50, 1)[0], 100 * open_streams(1).normal(50, 2)[0]
    next_state, reward, _ = step_model(algorithm, state, effect, 0.1, 1.0, 1.0)
    assert next_state.abs().max() <= data.next_observation.abs().max()
    assert data.reward.min() <= reward.min() < reward.max() <= data.reward.max()


def test_clipped_sensor_is_a_hard_bound():
    class Unbounded(Ramp):
        observation_space = Cliff.observation_space.__class__(-np.inf, np.inf, (2,))

    algorithm = create_fitted_algorithm("adversary=none env.horizon=200", Unbounded)
    next_state, *_ = step_model(algorithm, torch.tensor([[-0.1, 7.0]]), -torch.ones(1, 1))
    assert next_state[0, 0] == 0


@pytest.mark.parametrize("known", [{}, {"terminated": lambda x: (x[..., 1] - 6000).abs() > 2000}])
def test_survival_falls_smoothly_at_the_limit(known):
    algorithm = create_fitted_algorithm("env.horizon=600", Tank, **known)
    algorithm.world_model.sharpen_limits(0.0)  # as in the updates before fine-tuning
    pressure = torch.tensor([5000.0, 6000, 7000, 7500, 8000, 8500, 9000], requires_grad=True)
    state = torch.stack([torch.full_like(pressure, 273.15), pressure], -1)
    *_, survival = step_model(algorithm, state, torch.full((7, 1), -0.4))  # the pump meets the leak
    assert survival[:4].min() > 0.9
    assert survival[5:].max() < 0.1
    assert torch.autograd.grad(survival[4], pressure)[0][4] < -1e-4


@pytest.mark.parametrize(("beta", "expected"), [(0.01, 1), (-0.01, 0)])
def test_leaving_the_data_ends_only_pessimistic_episodes(beta, expected):
    algorithm = create_fitted_algorithm(
        "adversary=none env.horizon=100", Cliff, terminated=lambda x: x[..., 0] > 1
    )
    *_, survival = step_model(algorithm, torch.tensor([[-50.0]]), torch.zeros(1, 1), beta)
    assert survival.item() == pytest.approx(expected, abs=0.05)


def test_pessimistic_episode_ends_beyond_the_last_safe_observation():
    algorithm = create_fitted_algorithm("adversary=none env.horizon=100", Cliff)
    data = algorithm.buffer.transitions
    algorithm.world_model.termination.active.zero_()  # a classifier that sees no limit here
    edge = data.next_observation[~data.terminated].max()
    states = edge + torch.tensor([[-0.1], [0.1]])
    *_, survival = step_model(algorithm, states, torch.zeros(2, 1), beta=-0.01)
    assert survival.tolist() == pytest.approx([1, 0], abs=0.01)


def test_crossing_a_limit_costs_more_than_continuing():
    class Costly(Cliff):
        def step(self, action):
            return super().step(action)[0].clip(0, 2), -1.0, False, False, {}

    algorithm = create_fitted_algorithm("adversary=none env.limits={0:[-9,0.7]}", Costly)
    _, reward, survival = step_model(algorithm, torch.tensor([[0.6], [0.8]]), torch.zeros(2, 1))
    assert survival.tolist() == pytest.approx([1, 0], abs=0.01)
    assert reward.tolist() == pytest.approx([-1, -3], abs=0.03)  # -1 for ever is worth -2


def test_divergence_costs_at_least_the_worst_reward_for_ever():
    class Unstable(Cliff):
        def step(self, action):
            observation, _, diverged, *_ = super().step(action)
            return observation + (np.nan if diverged else 0), -1.0, False, False, {}

    algorithm = create_fitted_algorithm("adversary=none env.horizon=300", Unstable)
    state, effect = torch.tensor([[0.0], [0.95]]), torch.tensor([[0.0], [0.1]])
    _, reward, survival = step_model(algorithm, state, effect)
    value = reward + 0.5 * survival * -2  # with discount 0.5, -1 for ever is worth -2
    assert survival[1] < 0.7 < survival[0]
    assert value[1] <= value[0] <= -1.99
