import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from env_helpers import Echo, create_adversary, run_simulators, sample_inputs
from gymnasium import spaces
from gymnasium.spaces import Box

from rhucrl.envs import Simulators, build_task
from rhucrl.errors import InputError
from rhucrl.settings.env import EnvSettings


def create_echo_task(action_space=None, observation_space=None, **settings):
    return build_task(
        EnvSettings(horizon=5, **settings), lambda: Echo(action_space, observation_space)
    )


def test_module_in_working_directory_is_imported(tmp_path, monkeypatch):
    (tmp_path / "my_robots.py").write_text(
        "import gymnasium as gym\n"
        "gym.register('MyRobot-v0', 'gymnasium.envs.classic_control:PendulumEnv',"
        " max_episode_steps=17)"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    task = build_task(EnvSettings(id="my_robots:MyRobot-v0", kwargs={"g": 3.0}))
    assert (task.horizon, task.make().unwrapped.g) == (17, 3.0)
    assert task.reward is None and task.terminated is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "env.id is missing"),
        ({"id": "Pendulm-v1"}, "Did you mean: `Pendulum`"),
        ({"id": "no_such_module:Robot-v0"}, "no_such_module"),
        ({"id": "Pendulum-v1", "kwargs": {"gg": 1}}, "unexpected keyword argument 'gg'"),
        ({"id": "Pendulum-v1", "kwargs": {"g": "ten"}}, "fails on its first reset and step"),
        ({"id": "Pendulum-v1", "horizon": 0}, "env.horizon must be positive"),
    ],
)
def test_bad_settings_name_their_cause(settings, message):
    with pytest.raises(InputError, match=message):
        build_task(EnvSettings(**settings))


@pytest.mark.parametrize(
    "space",
    [
        spaces.Dict(goal=spaces.Discrete(3), pose=Box(-1, 1, (2, 2), np.float64)),
        spaces.Tuple([spaces.MultiBinary(2), Box(-1, 1, ())]),
        spaces.Discrete(4),
        Box(0, 255, (2, 3), np.uint8),
        Box(-np.inf, np.inf, (3,), np.float64),
    ],
)
def test_observations_are_flattened_as_gymnasium_does(space):
    task = create_echo_task(observation_space=space)
    expected = spaces.flatten(space, Echo(None, space).reset(seed=3)[0])
    expected = expected if expected.dtype == np.float64 else expected.astype(np.float32)
    observation, _ = task.make().reset(seed=3)
    np.testing.assert_array_equal(observation, expected, strict=True)
    assert task.observation_size == len(expected)


@pytest.mark.parametrize(
    ("space", "limit", "low", "high"),
    [
        (Box(0, 5, (1,)), None, [0], [5]),
        (Box(np.array([[0.0, 1], [2, 3]]), 3, dtype=np.float64), None, [0, 1, 2, 3], [3] * 4),
        (Box(0, np.inf, (1,)), 4.0, [0], [4]),
        (Box(np.float32([-np.inf, -9]), np.float32([np.inf, 9])), 4.0, [-4, -9], [4, 9]),
    ],
)
def test_the_corners_reach_the_bounds_of_any_box(space, limit, low, high):
    env = Echo(space)
    task = build_task(EnvSettings(horizon=5, action_limit=limit), lambda: env)
    corners = torch.tensor([[-1.0], [1.0]]).expand(2, task.action_size)
    assert task.action_map(corners).tolist() == [low, high]

    simulators = Simulators(task, create_adversary(task, "noisy_action", 0.25), 1)
    simulators.reset([0])
    step = simulators.step(np.array([low]), np.ones((1, task.action_size)))
    np.testing.assert_allclose(env.received.ravel(), 0.75 * np.array(low) + 0.25 * np.array(high))
    assert np.isfinite(step.effect).all()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"action_space": Box(0, np.inf, (1,))}, "env.action_limit"),
        ({"action_space": Box(5, np.inf, (1,)), "action_limit": 2.0}, "lies outside"),
        ({"action_space": Box(1, 1, (1,))}, "a single action"),
        ({"action_space": Box(0, 3, (1,), np.int64)}, "Box of floats or Discrete"),
        ({"action_space": spaces.MultiDiscrete([2, 3])}, "not MultiDiscrete"),
        ({"observation_space": spaces.Sequence(spaces.Discrete(2))}, "doesn't flatten"),
    ],
)
def test_unsupported_spaces_are_refused(keywords, message):
    with pytest.raises(InputError, match=message):
        create_echo_task(**keywords)


def test_discrete_space_with_nonzero_start():
    task = create_echo_task(spaces.Discrete(3, start=-1))
    adversary = create_adversary(task, "probabilistic_action", 1.0)
    _, steps = run_simulators(task, adversary, [0], np.zeros((3, 1)), np.eye(3)[:, None])
    assert steps.effect.ravel().tolist() == [-1, 0, 1]


def test_the_horizon_comes_from_the_user_then_the_environment_then_the_fallback(caplog):
    class CountsItself(Echo):
        def reset(self, *, seed=None, options=None):
            self.steps = 0
            return super().reset(seed=seed)

        def step(self, action):
            self.steps += 1
            return *super().step(action)[:3], self.steps == 12, {}

    assert build_task(EnvSettings(), lambda: gym.wrappers.TimeLimit(Echo(), 7)).horizon == 7
    assert build_task(EnvSettings(), CountsItself).horizon == 12
    assert not caplog.text
    assert build_task(EnvSettings(), Echo).horizon == 1000
    assert "env.horizon" in caplog.text

    task = build_task(EnvSettings(id="Pendulum-v1", horizon=230))
    adversary = create_adversary(task)
    _, steps = run_simulators(task, adversary, [0], *sample_inputs(task, adversary, 231, 1))
    assert np.flatnonzero(steps.truncated).tolist() == [229]


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        ((np.zeros(2), 0.0, False, {}), "expected 5, got 4"),
        ((np.zeros(3), 0.0, False, False, {}), r"shape \(3,\), but"),
    ],
)
def test_a_step_that_breaks_gymnasiums_interface_is_refused(outcome, message):
    class Broken(Echo):
        def step(self, action):
            return outcome

    with pytest.raises(InputError, match=message):
        build_task(EnvSettings(), Broken)


def test_formulas_are_not_trusted_behind_a_wrapper():
    task = build_task(
        EnvSettings(known_reward=True),
        lambda: gym.wrappers.ClipReward(gym.make("Pendulum-v1"), -1, 0),
    )
    assert task.reward is None and task.horizon == 200


def test_misused_factories_and_functions_are_refused():
    settings, shared = EnvSettings(horizon=5), Echo()
    with pytest.raises(InputError, match="not the environment itself"):
        build_task(settings, shared)
    with pytest.raises(InputError, match="not str"):
        build_task(settings, lambda: "Pendulum-v1")
    with pytest.raises(InputError, match=r"reward must map .* not \[2, 3, 1\]"):
        build_task(settings, Echo, reward=lambda before, action, after: action)
    task = build_task(settings, lambda: shared)
    with pytest.raises(InputError, match="one instance at a time"):
        Simulators(task, create_adversary(task), 2)
    with pytest.raises(InputError, match="must take render_mode"):
        task.make("rgb_array")
