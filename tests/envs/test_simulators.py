from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from env_helpers import (
    Echo,
    Integrator,
    create_adversary,
    create_plant_task,
    create_task,
    run_simulators,
    sample_inputs,
)

from rhucrl.envs import Simulators, build_task
from rhucrl.errors import InputError
from rhucrl.settings.env import EnvSettings


def start_simulators(task, adversary, seeds):
    simulators = Simulators(task, adversary, len(seeds))
    simulators.reset(seeds)
    return simulators


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "Hopper-v5"])
def test_nan_in_one_instance_does_not_affect_another(env_id):
    task = create_task(env_id)
    adversary = create_adversary(task, "probabilistic_action", 0.3)
    actions, attacks = sample_inputs(task, adversary, 210, 2)
    actions[5, 0, 0] = attacks[7, 0, 0] = np.nan
    _, both = run_simulators(task, adversary, [1, 2], actions, attacks)
    _, alone = run_simulators(task, adversary, [2], actions[:, 1:], attacks[:, 1:])
    for together, single in zip(both, alone, strict=True):
        np.testing.assert_array_equal(together[:, 1:], single)
        assert np.isfinite(together).all()
    assert np.flatnonzero(~both.valid[:, 0]).tolist() == [5, 7]
    assert both.truncated[[5, 7], 0].all()


def test_threads_change_nothing():
    runs = []
    for threads in (1, 2):
        task = build_task(EnvSettings(id="Hopper-v5", threads=threads))
        adversary = create_adversary(task, "physics", 0.2)
        runs.append(
            run_simulators(task, adversary, range(3), *sample_inputs(task, adversary, 50, 3))[1]
        )
    np.testing.assert_equal(*runs)


def test_a_diverged_mujoco_step_is_marked_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = create_task("HalfCheetah-v5")
    adversary = create_adversary(task, "force", 1e13)
    attacks = np.zeros((3, 2, adversary.size))
    attacks[1, 0] = 1
    _, steps = run_simulators(task, adversary, [0, 1], np.zeros((3, 2, 6)), attacks)
    assert steps.valid.tolist() == [[True, True], [False, True], [True, True]]
    assert steps.truncated[1, 0] and not steps.terminated.any()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("observation", "reward"), [(np.inf, 0.0), (0.0, np.nan), (0.0, 1e300)])
def test_non_finite_step_is_invalid(observation, reward):
    class Broken(Echo):
        def step(self, action):
            return np.float32([observation, 0]), reward, True, False, {}

    task = build_task(EnvSettings(horizon=5), Broken)
    step = start_simulators(task, create_adversary(task), [0]).step(
        np.zeros((1, 1)), np.zeros((1, 0))
    )
    assert (step.valid, step.terminated, step.truncated) == (False, False, True)
    assert all(np.isfinite(field).all() for field in step)


def test_a_first_observation_that_is_not_finite_is_refused():
    class Broken(Echo):
        def reset(self, *, seed=None, options=None):
            return np.float32([np.nan, 0]), {}

    task = build_task(EnvSettings(horizon=5), Broken)
    with pytest.raises(InputError, match="2 finite numbers"):
        start_simulators(task, create_adversary(task), [0])


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "CartPole-v1"])
def test_inactive_instances_are_not_stepped(env_id):
    task = build_task(EnvSettings(id=env_id, horizon=2))
    adversary = create_adversary(task, "physics", 0.2)
    actions, attacks = sample_inputs(task, adversary, 2, 2)
    _, expected = run_simulators(task, adversary, [0, 1], actions, attacks)
    simulators = start_simulators(task, adversary, [0, 1])
    for index in range(2):
        for active in np.array([[True, False], [False, False], [False, True]]):
            step = simulators.step(actions[index], attacks[index], active)
            assert (step.valid == active).all() and not step.truncated[~active].any()
            for field, expected_field in zip(step, expected, strict=True):
                np.testing.assert_array_equal(field[active], expected_field[index, active])


@pytest.mark.parametrize(
    ("env_id", "name"),
    [
        ("Pendulum-v1", "parameter"),
        ("CartPole-v1", "parameter"),
        ("Hopper-v5", "parameter"),
        ("Reacher-v5", "force"),
        ("Ant-v5", "force"),
    ],
)
def test_snapshot_continues_in_other_simulators(env_id, name):
    task = build_task(EnvSettings(id=env_id, horizon=6))
    adversary = create_adversary(task, name, 0.5)
    actions, attacks = sample_inputs(task, adversary, 6, 2)
    _, expected = run_simulators(task, adversary, [0, 1], actions, attacks)
    real, planner = (
        start_simulators(task, adversary, [0, 1]),
        start_simulators(task, adversary, [7, 8, 9]),
    )
    for index in range(3):
        real.step(actions[index], attacks[index])
    snapshot, rows = real.save(), [1, 1, 0]
    real.step(actions[0], attacks[0])

    assert real.can_restore
    for _ in range(2):
        np.testing.assert_array_equal(
            planner.restore(snapshot, rows), expected.observation[2, rows]
        )
        for index in range(3, 6):
            step = planner.step(actions[index, rows], attacks[index, rows])
            for field, expected_field in zip(step[:-1], expected[:-1], strict=True):
                np.testing.assert_array_equal(field, expected_field[index, rows])


def test_can_restore_is_false_for_state_in_a_nested_object():
    class Nested(Integrator):
        x = property(lambda self: self.plant.x, lambda self, x: setattr(self.plant, "x", x))

        def __init__(self):
            self.plant = SimpleNamespace()

    task = create_plant_task(Nested)
    assert not Simulators(task, create_adversary(task), 1).can_restore


def test_can_restore_covers_frame_stacks():
    task = build_task(
        EnvSettings(), lambda: gym.wrappers.FrameStackObservation(gym.make("Pendulum-v1"), 2)
    )
    assert Simulators(task, create_adversary(task), 1).can_restore
