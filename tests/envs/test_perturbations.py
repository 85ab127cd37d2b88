from copy import deepcopy
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from env_helpers import Echo, create_adversary, create_task, run_simulators, sample_inputs
from omegaconf import OmegaConf

from rhucrl.envs import TwoPlayers, add_adversary, build_task
from rhucrl.errors import InputError
from rhucrl.settings.env import EnvSettings

PRESETS = Path(__file__).parents[2] / "conf" / "env"
AXES = {
    "inverted_pendulum": "xz",
    "reacher": "xy",
    "swimmer": "xy",
    "hopper": "xz",
    "walker2d": "xz",
    "half_cheetah": "xzxzxz",
    "ant": "xyz",
}
PUCK = """
<mujoco>
  <worldbody>
    <body name="puck">
      <joint name="rail" type="slide" axis="0 1 0"/>
      <geom type="sphere" size="0.1" mass="{mass}"/>
      <body name="arm" pos="0 0 -0.5">
        <joint name="elbow" axis="1 0 0" damping="{damping}"/>
        <geom type="box" size="0.1 0.2 0.3" mass="{mass}"/>
      </body>
    </body>
  </worldbody>
  <actuator><position name="servo" joint="elbow" kp="{gain}"/></actuator>
</mujoco>
"""


class Puck(gym.Env):
    """A user's own MuJoCo environment, which doesn't derive from Gymnasium's."""

    def __init__(self, mass=1.0, damping=0.1, gain=3.0):
        self.model = mujoco.MjModel.from_xml_string(
            PUCK.format(mass=mass, damping=damping, gain=gain)
        )
        self.data = mujoco.MjData(self.model)
        self.action_space = gym.spaces.Box(-1, 1, (1,))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        return self.data.qvel.copy(), {}

    def step(self, action):
        self.data.ctrl = action
        mujoco.mj_step(self.model, self.data, 10)
        return self.data.qvel.copy(), 0.0, False, False, {}


def assert_same_motion(attacked, attack, reference, steps=30):
    attacked.reset(seed=0), reference.reset(seed=0)
    reference.action_space.seed(0)
    for _ in range(steps):
        action = reference.action_space.sample()
        outcome = attacked.step({"agent": action, "adversary": attack})
        np.testing.assert_allclose(outcome[0], reference.step(action)[0], atol=1e-6)
        if outcome[2]:
            attacked.reset(), reference.reset()


@pytest.mark.parametrize("name", ["force", "physics", "parameter"])
@pytest.mark.parametrize("preset", AXES)
def test_every_number_of_a_presets_attack_changes_the_trajectory(preset, name):
    config = OmegaConf.to_container(OmegaConf.load(PRESETS / f"{preset}.yaml"))
    task = build_task(EnvSettings(**config["env"]))
    adversary = create_adversary(task, name, **{"strength": 0.2} | config["adversaries"][name])
    count = adversary.size + 1
    actions = sample_inputs(task, adversary, 40, 1)[0].repeat(count, 1)
    attacks = np.broadcast_to(np.eye(count, adversary.size), (40, count, adversary.size))
    _, steps = run_simulators(task, adversary, [0] * count, actions, attacks)
    changes = np.abs(steps.next_observation[:, :-1] - steps.next_observation[:, -1:])
    assert steps.valid.all() and (changes.max((0, 2)) > 1e-5).all()
    if name == "force":
        assert "".join(label[-1] for label in adversary.labels) == AXES[preset]


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        ("mass", {"mass": 2.0}),
        ("damping", {"damping": 0.2}),
        ("damping_elbow", {"damping": 0.2}),
        ("actuator_gain", {"gain": 6.0}),
        ("actuator_gain_servo", {"gain": 6.0}),
    ],
)
def test_scaled_model_equals_recompiled_model(name, kwargs):
    attacked = add_adversary(Puck(), "parameter", 1.0, ranges={name: [0.5, 2]})
    assert_same_motion(attacked, [1], Puck(**kwargs))


def test_a_force_is_in_newtons_along_the_axes_that_can_move():
    env = add_adversary(Puck(), "force", 4.0)
    assert env.adversary.labels == ["puck y"]
    env.reset()
    velocity = env.step({"agent": [0.0], "adversary": [-0.5]})[0]
    assert velocity[0] == pytest.approx(-2.0 / 2.0 * 0.02)  # force / mass * time


def test_changing_mass_in_mid_episode_keeps_the_pose():
    attacked = add_adversary(gym.make("Hopper-v5"), "physics", 0.2, parameters=["mass", "gravity"])
    assert_same_motion(attacked, [0, 0], gym.make("Hopper-v5"))


def test_friction_reaches_the_contacts():
    env = add_adversary(gym.make("HalfCheetah-v5"), "parameter", 1.0, ranges={"friction": [0.1, 1]})
    env.reset(seed=0)
    for _ in range(20):
        env.step({"agent": np.zeros(6), "adversary": [-1]})
    contacts = env.unwrapped.data.contact.friction[:, 0]
    assert len(contacts) > 0 and contacts == pytest.approx(0.04)


def test_cart_pole_derived_attributes_are_recomputed():
    ranges = {"masspole": [0.1, 0.4], "length": [0.5, 2]}
    attacked = add_adversary(gym.make("CartPole-v1"), "parameter", 1.0, ranges=ranges)
    reference = gym.make("CartPole-v1")
    vars(reference.unwrapped).update(masspole=0.4, length=2, total_mass=1.4, polemass_length=0.8)
    assert_same_motion(attacked, [1, 1], reference)
    attacked.close()
    assert attacked.unwrapped.total_mass == 1.1


def test_success_rate_matches_gymnasiums_transition_table():
    env = add_adversary(
        gym.make("FrozenLake-v1"), "parameter", 1, ranges={"success_rate": [0, 0.8]}
    )
    env.reset(seed=0)
    env.step({"agent": 0, "adversary": [1]})
    assert gym.make("FrozenLake-v1", success_rate=0.8).unwrapped.P == env.unwrapped.P


def test_class_attributes_change_on_one_instance_only():
    attacked = add_adversary(gym.make("Acrobot-v1"), "physics", 0.5, parameters=["LINK_MASS_2"])
    reference = gym.make("Acrobot-v1")
    reference.unwrapped.LINK_MASS_2 = 1.5
    assert_same_motion(attacked, [1], reference)
    assert type(attacked.unwrapped).LINK_MASS_2 == 1.0


def test_action_noise_replaces_actions_at_its_rate():
    task = create_task("FrozenLake-v1", is_slippery=False)
    adversary = create_adversary(task, "parameter", 1.0, ranges={"action_noise": [0, 0.4]})
    env, moved = TwoPlayers(adversary.prepare_env(task.make()), adversary), 0
    env.reset(seed=0)
    for _ in range(1500):
        moved += 1 - env.step({"agent": 0, "adversary": [1]})[0][0]
        env.reset()
    assert moved / 1500 == pytest.approx(0.4 / 2, abs=0.03)  # two of four moves leave the corner


def test_failing_and_reset_only_parameters_are_refused():
    class Spring(Echo):
        stiffness, start_std = 2.0, 1.0

        def reset(self, *, seed=None, options=None):
            self.start = self.start_std
            return super().reset(seed=seed)

        def step(self, action):
            return np.float32([self.start, 1 / self.stiffness]), 0.0, False, True, {}

    with pytest.raises(InputError, match=r"fails with stiffness=0\.0"):
        add_adversary(Spring(), "parameter", 1.0, ranges={"stiffness": [0, 3]})
    with pytest.raises(InputError, match=r"start_std .* changed nothing"):
        add_adversary(Spring(), "physics", 0.5, parameters=["start_std"])


@pytest.mark.parametrize(
    ("name", "choices"), [("force", {}), ("physics", {"parameters": ["mass"]})]
)
@pytest.mark.parametrize("make", [Puck, lambda: gym.make("Hopper-v5")])
def test_a_deep_copy_is_attacked_as_its_original_is(make, name, choices):
    original = add_adversary(make(), name, 0.5, **choices)
    inputs = {key: np.ones(space.shape) for key, space in original.action_space.items()}
    outcomes = []
    for env in (deepcopy(original), original):
        env.reset(seed=0)
        outcomes.append(env.step(inputs)[0])
        env.close()
    np.testing.assert_array_equal(*outcomes)
