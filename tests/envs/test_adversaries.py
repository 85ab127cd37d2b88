import gymnasium as gym
import numpy as np
import pytest
import torch
from env_helpers import create_adversary, create_task, run_simulators, sample_inputs
from gymnasium.utils.env_checker import check_env

from rhucrl.envs import TwoPlayers, UnderAttack, add_adversary
from rhucrl.errors import InputError

CASES = [
    ("Pendulum-v1", "none", 0.0, {}),
    ("Pendulum-v1", "noisy_action", 0.3, {}),
    ("Pendulum-v1", "probabilistic_action", 0.3, {}),
    ("Pendulum-v1", "physics", 0.2, {}),
    ("Pendulum-v1", "parameter", 1.0, {"parameters": ["length", "dt", "max_speed"]}),
    ("Pendulum-v1", "parameter", 1.0, {"ranges": {"action_noise": [0, 0.5]}}),
    ("rhucrl/SparsePendulum-v0", "noisy_action", 0.1, {}),
    ("CartPole-v1", "noisy_action", 0.3, {}),
    ("CartPole-v1", "probabilistic_action", 0.3, {}),
    ("CartPole-v1", "physics", 0.3, {"parameters": ["masspole", "length"]}),
    ("CartPole-v1", "parameter", 1.0, {"parameters": ["force_mag", "tau"]}),
    ("FrozenLake-v1", "probabilistic_action", 0.3, {}),
    ("FrozenLake-v1", "parameter", 1.0, {"ranges": {"success_rate": [0.2, 1]}}),
    ("Hopper-v5", "force", 5.0, {}),
    ("Hopper-v5", "parameter", 1.0, {"parameters": ["mass", "friction"]}),
]


@pytest.mark.filterwarnings("ignore::UserWarning")  # on being wrapped, and on Gymnasium's spaces
@pytest.mark.parametrize(("env_id", "name", "strength", "choices"), CASES)
def test_wrappers_pass_the_env_checker(env_id, name, strength, choices):
    env = add_adversary(gym.make(env_id), name, strength, **choices)
    check_env(env, skip_render_check=True)
    check_env(UnderAttack(env), skip_render_check=True)
    assert UnderAttack(env).spec.make().action_space == env.unwrapped.action_space


@pytest.mark.parametrize(("env_id", "name", "strength", "choices"), CASES)
def test_batched_simulators_equal_a_wrapped_environment(env_id, name, strength, choices):
    task = create_task(env_id)
    adversary = create_adversary(task, name, strength, **choices)
    actions, attacks = sample_inputs(task, adversary, 270, 2)
    first, steps = run_simulators(task, adversary, [4, 9], actions, attacks)

    env = TwoPlayers(adversary.prepare_env(task.make()), adversary)
    np.testing.assert_array_equal(env.reset(seed=9)[0], first[1])
    for index, (action, attack) in enumerate(zip(actions[:, 1], attacks[:, 1], strict=True)):
        observation, reward, *ended, _ = env.step({"agent": action, "adversary": attack})
        np.testing.assert_allclose(observation, steps.next_observation[index, 1], atol=1e-3)
        assert reward == pytest.approx(steps.reward[index, 1], abs=1e-3)
        assert ended == [steps.terminated[index, 1], steps.truncated[index, 1]]
        if any(ended):
            np.testing.assert_array_equal(env.reset()[0], steps.observation[index, 1])


@pytest.mark.parametrize(("env_id", "name", "strength", "choices"), CASES)
def test_strength_zero_is_the_untouched_environment(env_id, name, strength, choices):
    plain = gym.make(env_id)
    plain.action_space.seed(0)
    env = UnderAttack(add_adversary(gym.make(env_id), name, 0.0, **choices))
    plain.reset(seed=1), env.reset(seed=1)
    for _ in range(40):
        action = plain.action_space.sample()
        expected, outcome = plain.step(action), env.step(action)
        np.testing.assert_allclose(outcome[0], expected[0], atol=1e-9)
        if outcome[2]:
            plain.reset(), env.reset()


@pytest.mark.parametrize("name", ["noisy_action", "physics"])
def test_pendulum_games_follow_their_equations(name):
    task = create_task("Pendulum-v1")
    adversary = create_adversary(task, name, 0.3)
    actions, attacks = sample_inputs(task, adversary, 1, 50)
    first, steps = run_simulators(task, adversary, range(50), 2 * actions, attacks)

    torque, attack = np.clip(2 * actions[0, :, 0], -2, 2), attacks[0].T
    if name == "noisy_action":
        push = 15 * first[:, 1] + 3 * (0.7 * torque + 0.3 * 2 * attack[0])
    else:
        push = 15 * (1 + 0.3 * attack[0]) * first[:, 1] + 3 * torque / (1 + 0.3 * attack[1])
    expected = first[:, 2] + 0.05 * push
    np.testing.assert_allclose(steps.next_observation[0, :, 2], expected, atol=1e-5)


@pytest.mark.parametrize("name", ["none", "noisy_action", "probabilistic_action", "physics"])
def test_model_effect_equals_real_effect_and_compiles(name):
    task = create_task("Pendulum-v1")
    adversary = create_adversary(task, name, 0.3)
    (actions,), (attacks,) = sample_inputs(task, adversary, 1, 50)
    chances = np.random.default_rng(1).random((50, 1), np.float32)
    real = adversary.compute_real_effect(adversary.execute(actions, attacks, chances), attacks)
    effect = torch.compile(adversary.effect, fullgraph=True, backend="eager")
    imagined = effect(*map(torch.tensor, (actions / 2, attacks, chances)))
    np.testing.assert_allclose(imagined, real, atol=1e-6)
    assert imagined.shape == (50, adversary.effect_size)


def test_replacement_probability_equals_strength():
    task = create_task("Pendulum-v1")
    adversary = create_adversary(task, "probabilistic_action", 0.3)
    _, steps = run_simulators(
        task, adversary, range(20), np.zeros((600, 20, 1)), np.ones((600, 20, 1))
    )
    assert set(steps.effect.ravel()) == {0, 1}
    assert steps.effect.mean() == pytest.approx(0.3, abs=0.015)


def test_parameter_is_constant_within_an_episode():
    task = create_task("Pendulum-v1")
    adversary = create_adversary(task, "parameter", 1.0)
    actions, attacks = sample_inputs(task, adversary, 205, 1)
    _, steps = run_simulators(task, adversary, [0], actions, attacks)
    np.testing.assert_array_equal(steps.effect[..., 1:], attacks[[0] * 200 + [200] * 5])


def test_strength_narrows_a_range_towards_nominal():
    task = create_task("Pendulum-v1")
    adversary = create_adversary(task, "parameter", 0.5, ranges={"gravity": [4, 12]})
    assert adversary.compute_values(np.array([[-1], [1]])).tolist() == [[7], [11]]


def test_adding_an_adversary_does_not_seed_the_environment():
    one, other = (add_adversary(gym.make("Pendulum-v1"), "physics", 0.2) for _ in range(2))
    assert (one.reset()[0] != other.reset()[0]).any()


@pytest.mark.parametrize(
    ("env_id", "name", "strength", "choices", "message"),
    [
        ("Pendulum-v1", "wind", 0.1, {}, "must be one of"),
        ("Pendulum-v1", "noisy_action", 1.5, {}, "between 0 and 1"),
        ("Pendulum-v1", "physics", 1.0, {}, "below 1"),
        ("Pendulum-v1", "force", float("nan"), {}, "not nan"),
        ("Pendulum-v1", "force", 1.0, {}, "needs a MuJoCo"),
        ("Pendulum-v1", "noisy_action", 0.1, {"bodies": ["torso"]}, "belongs to force"),
        ("Pendulum-v1", "physics", 0.1, {"parameters": ["mas"]}, "'mas'.*gravity.*mass"),
        ("Pendulum-v1", "physics", 0.1, {"parameters": ["m", "mass"]}, "the same thing"),
        ("Pendulum-v1", "physics", 0.1, {"parameters": ["action_noise"]}, "changed nothing"),
        ("Pendulum-v1", "parameter", 1.0, {"ranges": {"mass": [0, 1]}}, "set mass to 0"),
        ("Pendulum-v1", "parameter", 1.0, {"ranges": {"mass": [2, 1]}}, r"\[low, high\]"),
        ("Pendulum-v1", "parameter", 1.0, {"parameters": ["g"], "ranges": {"x": [1, 2]}}, "'x'"),
        ("CartPole-v1", "physics", 0.1, {"parameters": ["total_mass", "masspole"]}, "same thing"),
        ("FrozenLake-v1", "parameter", 1.0, {"ranges": {"success_rate": [0, 2]}}, "to 2"),
        ("MountainCarContinuous-v0", "physics", 0.1, {}, "set adversary.parameters.*power"),
        ("Hopper-v5", "force", 1.0, {"bodies": ["world"]}, "torso, thigh, leg, foot"),
        ("Hopper-v5", "physics", 0.1, {"parameters": ["mass", "mass_leg"]}, "the same thing"),
        ("Swimmer-v5", "physics", 0.1, {"parameters": ["friction"]}, "friction.*changed nothing"),
    ],
)
def test_invalid_adversary_settings_are_refused(env_id, name, strength, choices, message):
    with pytest.raises(InputError, match=message):
        add_adversary(gym.make(env_id), name, strength, **choices)
