"""Environments that break Gymnasium's conventions must still give correct episodes."""

import random
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from env_helpers import Integrator, create_adversary, create_plant_task, run_constant
from gymnasium.spaces import Box
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit

from rhucrl.envs import Simulators, build_task, compute_env_fingerprint, seed_global_generators
from rhucrl.errors import InputError
from rhucrl.settings.env import EnvSettings


def draw_global_numbers():
    return np.random.random(), random.random(), torch.rand(()).item()


def measure_episode_length(task, action=0.0):
    _, steps = run_constant(task, [0], task.horizon, action)
    return int(np.flatnonzero(steps.truncated | steps.terminated)[0]) + 1


class PrivateGenerators(Integrator):
    def __init__(self):
        self.start_generator = np.random.default_rng(42)
        self.sensors = {"noise": (np.random.RandomState(1), random.Random(2))}

    def sample_start(self):
        return self.start_generator.uniform(-1, 1)

    def compute_increment(self, action):
        return sum(generator.random() for generator in self.sensors["noise"])


class GlobalGenerators(Integrator):
    def compute_increment(self, action):
        return np.random.normal() + sum(draw_global_numbers())


class IgnoresSeed(Integrator):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class RecreatesGenerator(Integrator):
    def reset(self, *, seed=None, options=None):
        self.np_random = np.random.default_rng(seed)
        return super().reset()


class SamplesFromSpace(Integrator):
    def __init__(self):
        self.starts = Box(-1, 1, (1,))

    def sample_start(self):
        return float(self.starts.sample()[0])


@pytest.mark.parametrize(
    "factory",
    [PrivateGenerators, GlobalGenerators, IgnoresSeed, RecreatesGenerator, SamplesFromSpace],
)
def test_seed_alone_determines_episodes(factory):
    task = create_plant_task(factory, horizon=3)
    _, batch = run_constant(task, [5, 6, 5], 8)
    _, alone = run_constant(create_plant_task(factory, horizon=3), [6], 8)
    assert task.max_instances is None
    np.testing.assert_array_equal(batch.reward[:, 0], batch.reward[:, 2])
    np.testing.assert_array_equal(batch.reward[:, 1], alone.reward[:, 0])
    assert len(set(batch.reward[:, :2].ravel())) == 16


def test_callers_global_generators_are_restored():
    with seed_global_generators(3):
        expected = draw_global_numbers()
    with seed_global_generators(3):
        task = create_plant_task(GlobalGenerators)
        compute_env_fingerprint(task)
        run_constant(task, [0, 1], 5)
        assert draw_global_numbers() == expected


def test_inaccessible_generator_with_fixed_seed_gives_distinct_episodes():
    def make_env():
        env, draw = Integrator(), random.Random(0).random
        env.sample_start = lambda: draw()
        return env

    task = create_plant_task(make_env)
    assert task.max_instances == 1
    assert len({run_constant(task, [0])[0].item() for _ in range(10)}) == 10


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("is_shared", [False, True])
def test_shared_state_is_detected_with_and_without_unseedable_noise(is_shared, noise):
    class Plant(Integrator):
        def compute_increment(self, action):
            return action + noise * random.SystemRandom().uniform(-1, 1)

    if is_shared:
        simulator = {}
        Plant.x = property(lambda _: simulator["x"], lambda _, x: simulator.update(x=x))
    task = create_plant_task(Plant)
    assert task.max_instances == (1 if is_shared else None)
    start, steps = run_constant(task, [0])
    assert steps.next_observation.item() == pytest.approx(start.item() + 1, abs=noise + 1e-9)


def test_exclusive_environment_is_lent_to_one_user_at_a_time():
    class Licensed(Integrator):
        is_open = False

        def __init__(self):
            if Licensed.is_open:
                raise RuntimeError("no licence left")
            Licensed.is_open = True

        def close(self):
            Licensed.is_open = False

    task = create_plant_task(Licensed)
    adversary = create_adversary(task, "physics", 0.5)
    earlier = Simulators(task, adversary, 1)
    start = earlier.reset([0])
    earlier.step(np.ones((1, 1)), np.ones((1, 1)))
    assert not earlier.can_restore

    assert run_constant(task, [0])[1].next_observation.item() == start.item() + 1
    with pytest.raises(RuntimeError, match="only instance"):
        earlier.step(np.ones((1, 1)), np.ones((1, 1)))
    task.make().close()
    assert earlier.reset([0]) == start
    task.close()
    assert not Licensed.is_open


def test_instances_are_reused_and_closed():
    instances, closed = [], []

    class Counted(Integrator):
        def __init__(self):
            instances.append(self)

        def close(self):
            closed.append(self)

    task = create_plant_task(Counted)
    compute_env_fingerprint(task)
    starts = task.sample_start_observations(0, 5)
    for _ in range(3):
        run_constant(task, [0, 1], adversary=create_adversary(task, "physics", 0.5))
    task.close()
    assert len(instances) == 2 and set(closed) == set(instances)
    np.testing.assert_array_equal(starts[:, 0], np.random.default_rng(0).uniform(-1, 1, 5))


class RepeatAction(gym.Wrapper):
    def step(self, action):
        for _ in range(4):
            result = self.env.step(action)
        return result


def create_truncating(limit, bound=np.inf):
    class Truncating(Integrator):
        def step(self, action):
            result = super().step(action)
            return *result[:3], self.step_count >= limit or abs(self.x) > bound, {}

    return Truncating


@pytest.mark.parametrize(
    ("factory", "requested", "expected"),
    [
        (create_truncating(300, bound=1.2), None, 300),
        (create_truncating(30, bound=1.2), None, 30),
        (create_truncating(1200, bound=1.2), None, 1200),
        (create_truncating(12), 40, 40),
        (create_truncating(12), 5, 5),
        (lambda: gym.Wrapper(TimeLimit(Integrator(), 20)), None, 20),
        (lambda: gym.Wrapper(TimeLimit(Integrator(), 20)), 40, 40),
        (lambda: RepeatAction(TimeLimit(Integrator(), 40)), None, 10),
        (lambda: TimeLimit(RepeatAction(TimeLimit(Integrator(), 400)), 30), None, 30),
    ],
)
def test_episode_length(factory, requested, expected):
    assert measure_episode_length(create_plant_task(factory, requested)) == expected


def test_declared_limit_counts_when_all_trials_terminate_early():
    class Fragile(Integrator):
        max_steps = 2000

        def step(self, action):
            return *super().step(action)[:2], action[0] != 0.5, self.step_count >= 2000, {}

    assert create_plant_task(Fragile, None).horizon == 2000


def test_trials_stay_within_a_short_time_limit():
    class Replay(Integrator):
        def compute_increment(self, action):
            return range(3)[self.step_count]

    task = create_plant_task(lambda: TimeLimit(Replay(), 3), None)
    compute_env_fingerprint(task)
    assert measure_episode_length(task) == 3


def test_horizon_beyond_a_hard_limit_is_refused():
    class Replay(create_truncating(12)):
        def compute_increment(self, action):
            return range(12)[self.step_count]

    with pytest.raises(InputError, match=r"env.horizon=40 exceeds .* 12 steps"):
        create_plant_task(Replay, 40)


@pytest.mark.parametrize(
    ("declared", "offset", "expected"),
    [(np.float64, 1e8, np.float64), (np.float32, 0, np.float32), (np.float32, 1e8, np.float64)],
)
def test_observation_dtype_keeps_the_variation(declared, offset, expected):
    space = Box(-np.inf, np.inf, (1,), declared)
    task = create_plant_task(
        lambda: gym.wrappers.TransformObservation(Integrator(), lambda x: x + offset, space)
    )
    start, steps = run_constant(task, [0], action=0.25)
    assert start.dtype == steps.observation.dtype == task.make().reset()[0].dtype == expected
    assert (steps.next_observation - start).item() == pytest.approx(0.25, abs=1e-6)


def test_normalisation_is_frozen_at_the_first_instances_statistics():
    means = iter(range(3, 100))

    def make_env():
        env = NormalizeReward(NormalizeObservation(Integrator()))
        env.env.obs_rms.mean[:], env.env.obs_rms.var[:], env.return_rms.var = next(means), 4, 9
        return env

    _, raw = run_constant(create_plant_task(Integrator), range(3), 10)
    _, steps = run_constant(create_plant_task(make_env), range(3), 10)
    np.testing.assert_allclose(steps.observation, (raw.observation - 3) / 2, atol=1e-6)
    np.testing.assert_allclose(steps.reward, raw.reward / 3, rtol=1e-6)


def test_wrappers_setting_applies_in_order():
    wrappers = [
        {"gymnasium.wrappers:ClipReward": {"min_reward": -0.5}},
        {"gymnasium.wrappers:FrameStackObservation": {"stack_size": 2}},
        "gymnasium.wrappers:TimeAwareObservation",
    ]
    wrappers.insert(2, "gymnasium.wrappers:FlattenObservation")
    task = build_task(EnvSettings(id="Pendulum-v1", wrappers=wrappers, known_reward=True))
    assert (task.observation_size, task.horizon, task.reward) == (7, 200, None)
    assert run_constant(task, [0], 20)[1].reward.min() == -0.5


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("gymnasium.wrappers:Missing", "can't be imported"),
        ("gymnasium.wrappers:FrameStackObservation", "stack_size"),
        ("builtins:str", "subclass of gymnasium.Wrapper"),
        ({"a:B": 3}, "takes module:Class"),
    ],
)
def test_invalid_wrapper_is_refused(entry, message):
    with pytest.raises(InputError, match=f"env.wrappers.*{message}"):
        build_task(EnvSettings(id="Pendulum-v1", wrappers=[entry]))


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
def test_other_environments_do_not_import_mujoco():
    code = (
        "import sys; from rhucrl.envs import *; from rhucrl.settings.env import *\n"
        "task = build_task(EnvSettings(id='CartPole-v1'))\n"
        "adversary = build_adversary(AdversarySettings('physics', 0.2), task)\n"
        "assert Simulators(task, adversary, 2).can_restore and 'mujoco' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
