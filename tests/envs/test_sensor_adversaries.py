"""Attacks on observations, delays, combinations, limits, and an environment's own saturation."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from env_helpers import (
    Echo,
    Integrator,
    create_adversary,
    create_plant_task,
    run_constant,
    run_simulators,
)
from gymnasium.spaces import Box, Dict
from gymnasium.utils.env_checker import check_env

from rhucrl.config import Composer, parse_override
from rhucrl.envs import Adversary, Simulators, UnderAttack, add_adversary
from rhucrl.errors import InputError
from rhucrl.settings.env import AdversarySettings
from rhucrl.settings.run import TrainSettings
from rhucrl.testing.adversaries import check_adversary

CASES = {
    "observation": {},
    "delay": {"max_steps": 3},
    "combined": {"parts": {"noisy_action": 0.2, "delay": 1.0, "observation": 0.1}, "max_steps": 3},
}


def compose_adversary(*overrides):
    assignments = list(map(parse_override, overrides))
    return Composer().compose_settings(TrainSettings, assignments).adversary


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("env_id", ["Pendulum-v1", "CartPole-v1"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_contract_and_gymnasium_interface(name, env_id):
    check_adversary(name, env_id, 1.0, **CASES[name])
    game = add_adversary(gym.make(env_id), name, 1.0, **CASES[name])
    check_env(game, skip_render_check=True)
    check_env(UnderAttack(game), skip_render_check=True)


def test_contract_refuses_an_observation_plugin_that_draws_random_numbers():
    class Noisy(Adversary):
        size = 1

        def perturb_observation(self, observation, attack):
            return observation + self.strength * attack * torch.rand_like(observation)

    with pytest.raises(AssertionError, match="only on its seed"):
        check_adversary(Noisy)


def test_strength_counts_standard_deviations_of_each_observation():
    widths = np.float32([2, 200])
    task = create_plant_task(lambda: Echo(observation_space=Box(5, 5 + widths)))
    adversary = create_adversary(task, "observation", 0.2)
    seen = adversary.perturb_observation(torch.zeros(1, 2), torch.tensor([[1.0, -0.5]]))
    assert seen[0].tolist() == pytest.approx(0.2 * widths / 12**0.5 * [1, -0.5], rel=0.03)


def test_bounds_are_exact_and_scale_with_an_audited_strength():
    task = create_plant_task(Echo)
    assert create_adversary(task, "observation", 0.1, bounds=[0.3]).high.tolist() == [0.3, 0.3]
    halved = AdversarySettings("observation", 0.1, bounds=[0.3, 0]).replace_strength(0.05)
    assert halved.bounds == [0.15, 0]
    with pytest.raises(InputError, match="1 entry, or 2"):
        create_adversary(task, "observation", 0.1, bounds=[1, 2, 3])


def test_wrappers_shift_the_observation_and_keep_the_state():
    game = add_adversary(Integrator(), "observation", 1.0, bounds=[0.25])
    start, _ = game.reset(seed=0)
    seen, reward, *_, info = game.step({"agent": [0.5], "adversary": [-1.0]})
    assert [*seen, *info["true_observation"]] == pytest.approx(start + np.array([0.25, 0.5]))
    assert reward == pytest.approx(-((start[0] + 0.5) ** 2))

    env = UnderAttack(game, lambda observation, action: np.sign(observation - start - 0.1))
    assert env.reset(seed=0)[0] == pytest.approx(start - 0.25)
    assert env.step([0.5])[0] == pytest.approx(start + 0.75)


def test_delay_is_fixed_for_an_episode_and_starts_from_zero_actions():
    task = create_plant_task(Integrator, horizon=4)
    adversary = create_adversary(task, "delay", 1.0, max_steps=2)
    assert adversary.required_history_length == 2
    attacks = np.ones((8, 3, 1))
    attacks[[0, 4], :, 0] = [-1, 0, 1]
    actions = np.tile([0.1, 0.2, 0.3, 0.4], (3, 2)).T[..., None]
    first, steps = run_simulators(task, adversary, [0, 1, 2], actions, attacks)
    increments = steps.next_observation - np.concatenate([first[None], steps.observation[:-1]])
    expected = [[0.1, 0.2, 0.3, 0.4], [0, 0.1, 0.2, 0.3], [0, 0, 0.1, 0.2]]
    np.testing.assert_allclose(increments[..., 0].T, np.tile(expected, 2), atol=1e-6)


def test_restore_copies_the_delayed_actions():
    task = create_plant_task(Integrator)
    adversary = create_adversary(task, "delay", 1.0, max_steps=1)
    with Simulators(task, adversary, 2) as simulators:
        start = simulators.reset([0, 1])
        simulators.step([[0.5], [-0.5]], np.ones((2, 1)))
        simulators.restore(simulators.save(), [0, 0])
        step = simulators.step(np.zeros((2, 1)), np.ones((2, 1)))
    np.testing.assert_allclose(step.next_observation, start[[0, 0]] + 0.5)


def test_combination_holds_only_its_fixed_parts_and_hides_sensor_attacks_from_the_model():
    task = create_plant_task(Integrator)
    parts = {"observation": 0.1, "parameter": 1.0, "noisy_action": 0.5}
    adversary = create_adversary(task, "combined", 1.0, parts=parts, ranges={"mass": [1, 2]})
    attacks = np.float32([[[1, 1, 1]], [[1, -1, -1]]])
    first, steps = run_simulators(task, adversary, [0], np.zeros((2, 1, 1)), attacks)
    assert steps.next_observation.ravel() - first[0] == pytest.approx([0.25, 0])
    assert steps.effect[:, 0].tolist() == [[0.5, 1], [-0.5, 1]]


def test_list_of_adversaries_takes_each_part_from_its_presets():
    settings = compose_adversary(
        "env=hopper", "adversary=[force,observation,delay]", "adversary.parts.observation=0.3"
    )
    assert settings.list_parts() == [
        AdversarySettings("force", 5.0, bodies=["torso"]),
        AdversarySettings("observation", 0.3),
        AdversarySettings("delay", 1.0, max_steps=2),
    ]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("adversary=[force,sensor]", "unknown adversary 'sensor'"),
        ("adversary=[force,force]", "twice"),
        ("adversary=[force,none]", "other than none"),
        ("adversary=[physics,parameter]", "both"),
        ("adversary.max_steps=2", "belongs to delay"),
        ("env.history_length=33", "between 0 and 32"),
        ("env.limits={0:[1,-1]}", "low < high"),
    ],
)
def test_invalid_settings_are_refused(override, message):
    with pytest.raises(InputError, match=message):
        compose_adversary(override)


def test_limits_resolve_by_index_or_name():
    def make_env():
        return Echo(observation_space=Dict(angle=Box(-1, 1, (1,)), speed=Box(-1, 1, (2,))))

    low, high = create_plant_task(make_env, limits={"angle": [-1, 2], "2": [0, np.inf]}).spec.limits
    assert (low.tolist(), high.tolist()) == ([-1, -np.inf, 0], [2, np.inf, np.inf])
    with pytest.raises(InputError, match="angle, speed_0, speed_1"):
        create_plant_task(make_env, limits={"3": [0, 1]})


class SaturatingMotor(Integrator):
    def compute_increment(self, action):
        return float(np.clip(action / self.mass, -1, 1))


class ValidatingMotor(Integrator):
    def compute_increment(self, action):
        assert abs(action) <= 1
        return action / self.mass


@pytest.mark.parametrize(
    ("plant", "expected"), [(SaturatingMotor, 0.75), (Integrator, 0.25), (ValidatingMotor, 0.25)]
)
def test_only_an_environment_that_saturates_actions_gets_them_unclipped(plant, expected):
    task = create_plant_task(plant)
    adversary = create_adversary(task, "parameter", 1.0, ranges={"mass": [1, 4]})
    first, steps = run_constant(task, [0], action=3.0, adversary=adversary, attack=1.0)
    assert (steps.next_observation[0] - first).item() == pytest.approx(expected)
