"""Parameters of users' own environments, against closed forms and recompiled models."""

from dataclasses import dataclass
from types import SimpleNamespace

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from env_helpers import Integrator, create_adversary, create_plant_task, run_constant

from rhucrl.envs import Simulators, add_adversary
from rhucrl.errors import InputError


def measure_increments(factory, name, strength, attacks, step_count=1, **choices):
    """[steps, len(attacks)] changes of x under action 1, from the same start."""
    task = create_plant_task(factory)
    adversary = create_adversary(task, name, strength, **choices)
    attack = np.array(attacks, float)[:, None]
    start, steps = run_constant(task, [3] * len(attacks), step_count, 1.0, adversary, attack)
    return np.diff(np.concatenate([start[None], steps.next_observation])[..., 0], axis=0)


class SampledMass(Integrator):
    mass = None

    def sample_start(self):
        self.mass = self.np_random.uniform(3, 9)
        return 0.0


@pytest.mark.parametrize(
    ("name", "choices", "compute_masses"),
    [
        ("physics", {}, lambda mass: [0.5 * mass, 1.5 * mass]),
        ("parameter", {}, lambda mass: [0.75 * mass, 1.25 * mass]),
        ("parameter", {"ranges": {"mass": [2, 10]}}, lambda mass: [mass / 2 + 1, mass / 2 + 5]),
    ],
)
def test_perturbation_is_relative_to_what_reset_sampled(name, choices, compute_masses):
    masses = compute_masses(np.random.default_rng(3).uniform(3, 9))
    increments = measure_increments(SampledMass, name, 0.5, [-1, 1], 3, **choices)
    np.testing.assert_allclose(1 / increments, [masses] * 3)


def test_parameter_that_the_step_changes_keeps_changing():
    class Rocket(Integrator):
        def sample_start(self):
            self.mass = 100.0
            return 0.0

        def compute_increment(self, action):
            self.mass -= 1
            return action / self.mass

    increments = measure_increments(Rocket, "parameter", 1.0, [0, 1], 3)
    np.testing.assert_allclose(1 / increments, [[99, 149], [98, 148], [97, 147]])


def test_integer_stays_an_integer_within_its_range():
    class Geared(Integrator):
        gear = 3

        def compute_increment(self, action):
            return action * range(10)[self.gear]

    increments = measure_increments(Geared, "physics", 0.55, [-1, 0.1, 1], parameters=["gear"])
    np.testing.assert_allclose(increments, [[2, 3, 4]])
    task = create_plant_task(Geared)
    with pytest.raises(InputError, match=r"changed nothing.*integer"):
        create_adversary(task, "physics", 0.1, parameters=["gear"])
    create_adversary(task, "physics", 0.5, parameters=["gear"])
    create_adversary(task, "physics", 0.1, parameters=["gear"])  # a point on a strength curve


def test_mass_written_as_an_integer_is_continuous():
    class Plant(Integrator):
        mass = 2

    np.testing.assert_allclose(1 / measure_increments(Plant, "physics", 0.1, [1]), [[2.2]])


@dataclass(frozen=True)
class Motor:
    gain: float = 2.0


class Nested(Integrator):
    motor = Motor()  # shared by all instances

    def __init__(self):
        self.config = {"load": SimpleNamespace(ratio=3.0)}
        self.total_gain = self.motor.gain * self.config["load"].ratio

    def compute_increment(self, action):
        return action * (self.motor.gain + self.total_gain)


@pytest.mark.parametrize(
    ("name", "expected"), [("motor.gain", [4, 16]), ("config.load.ratio", [4, 10])]
)
def test_nested_parameter_changes_only_its_own_instance(name, expected):
    increments = measure_increments(Nested, "parameter", 1.0, [-1, 1], 2, ranges={name: [1, 4]})
    np.testing.assert_allclose(increments, [expected] * 2)
    assert Nested.motor.gain == 2


def test_unknown_parameter_error_lists_nested_ones():
    with pytest.raises(InputError, match=r"'gain'.*config\.load\.ratio.*motor\.gain"):
        add_adversary(Nested(), "physics", 0.1, parameters=["gain"])


class Rod(Integrator):
    def __init__(self, mass=2.0, length=3.0):
        self.nominal_mass = mass
        self.mass, self.length = mass, length
        squared_length = length**2
        self.inertia = mass * squared_length / 3
        self.matrix = self.build_matrix()

    def build_matrix(self):
        return np.array([1 / self.inertia])

    def sample_start(self):
        self.weight = 10 * self.mass
        return 0.0

    def compute_increment(self, action):
        return action * self.matrix[0] + self.weight + self.length + self.nominal_mass


@pytest.mark.parametrize(
    ("name", "expected"), [("mass", 1 / 9 + 30 + 3 + 2), ("length", 1 / 13.5 + 20 + 4.5 + 2)]
)
def test_derived_attributes_follow_their_parameter(name, expected):
    increments = measure_increments(Rod, "physics", 0.5, [1, 0], 2, parameters=[name])
    np.testing.assert_allclose(increments, [[expected, 1 / 6 + 20 + 3 + 2]] * 2)


def test_derived_attribute_that_cannot_be_recomputed_is_refused():
    class Disc(Integrator):
        def __init__(self, radius):
            self.mass = 2.0
            self.inertia = self.mass * radius**2

    with pytest.raises(InputError, match=r"inertia is computed from mass.*property"):
        add_adversary(Disc(3.0), "physics", 0.1)


def test_snapshot_holds_the_nominal_parameter():
    task = create_plant_task(SampledMass)
    adversary = create_adversary(task, "physics", 0.5)
    with Simulators(task, adversary, 2) as simulators:
        simulators.reset([3, 4])
        first = simulators.step(np.ones((2, 1)), np.ones((2, 1))).observation
        simulators.restore(simulators.save(), [0, 0])
        second = simulators.step(np.ones((2, 1)), np.ones((2, 1))).observation
    np.testing.assert_allclose(second, 2 * first[[0, 0]])


ARM = """
<mujoco>
  <worldbody>
    <body name="target" mocap="true" pos="0.5 0 0"/>
    <body name="hand" pos="0 2 0"><freejoint/><geom size="0.1" mass="{mass}"/></body>
    <body name="arm">
      <joint name="elbow" axis="0 1 0"/><geom size="0.2" pos="0.1 0 0" mass="1"/>
    </body>
  </worldbody>
  <equality><weld body1="target" body2="hand"/></equality>
  <tendon><fixed name="cable" damping="{damping}"><joint joint="elbow" coef="1"/></fixed></tendon>
  <actuator>{actuator}</actuator>
</mujoco>
"""


class Arm(gym.Env):
    """Edits its model after compiling it, and applies an external force of its own."""

    action_space = gym.spaces.Box(0, 1, (1,))
    observation_space = gym.spaces.Box(-np.inf, np.inf, (7,), np.float64)

    def __init__(self, actuator='<motor joint="elbow"/>', mass=1.0, damping=0.1):
        xml = ARM.format(actuator=actuator, mass=mass, damping=damping)
        self.model = mujoco.MjModel.from_xml_string(xml)
        self.model.eq_data[0, :7], self.data = [0, 0, 0, 0, 0, 0, 1], mujoco.MjData(self.model)

    def reset(self, *, seed=None, options=None):
        mujoco.mj_resetData(self.model, self.data)
        self.data.xfrc_applied[2, 0] = 5
        return self.data.qvel.copy(), {}

    def step(self, action):
        self.data.ctrl = action[0]
        mujoco.mj_step(self.model, self.data, 5)
        return self.data.qvel.copy(), 0.0, False, False, {}


def record_velocities(env, attack=None):
    env.reset(seed=0)
    action = [0.75] if attack is None else {"agent": [0.75], "adversary": attack}
    return np.array([env.step(action)[0] for _ in range(10)])


@pytest.mark.parametrize(
    "actuator",
    [
        '<muscle joint="elbow" lengthrange="-1 1" force="{}"/>',
        '<muscle joint="elbow" lengthrange="-1 1" scale="{}"/>',
        '<damper joint="elbow" kv="{}" ctrlrange="0 1"/>',
        '<pid joint="elbow" kp="{0}" kv="{0}e-2" ki="{0}"/>',
        '<general tendon="cable" gainprm="{}" dyntype="filter" dynprm="0.1"/>',
    ],
)
def test_actuator_gain_equals_a_recompiled_model(actuator):
    env = add_adversary(Arm(actuator.format(2)), "physics", 0.5, parameters=["actuator_gain"])
    expected = record_velocities(Arm(actuator.format(3)))
    np.testing.assert_allclose(record_velocities(env, [1]), expected, atol=1e-6)


def test_actuator_gain_scales_a_dc_motors_torque():
    actuator, torques = '<dcmotor joint="elbow" motorconst="0.3" resistance="2"/>', []
    env = add_adversary(Arm(actuator), "physics", 0.5, parameters=["actuator_gain"])
    for attack in (0, 1):
        record_velocities(env, [attack])
        core = env.unwrapped
        core.data.qvel[-1] = 1
        mujoco.mj_forward(core.model, core.data)
        torques.append(core.data.qfrc_actuator[-1])
    assert torques == pytest.approx(np.array([1, 1.5]) * 0.3 * (0.75 - 0.3) / 2)


@pytest.mark.parametrize(
    ("name", "value", "kwargs"),
    [
        ("damping", 3, {"damping": 0.3}),
        ("damping_cable", 3, {"damping": 0.3}),
        ("mass_hand", 3, {"mass": 6.0}),
        ("absolute_mass_hand", 3, {"mass": 3.0}),
    ],
)
def test_scaled_model_keeps_the_environments_edits(name, value, kwargs):
    env = add_adversary(Arm(mass=2.0), "parameter", 1.0, ranges={name: [1, value]})
    expected = record_velocities(Arm(**{"mass": 2.0} | kwargs))
    np.testing.assert_allclose(record_velocities(env, [1]), expected, atol=1e-7)


@pytest.mark.parametrize("name", ["force", "physics", "parameter"])
def test_zero_attack_changes_nothing_in_a_model_that_reset_randomises(name):
    class RandomArm(Arm):
        def reset(self, *, seed=None, options=None):
            self.model.body_mass[2] = np.random.default_rng(seed).uniform(2, 5)
            return super().reset(seed=seed)

    env = add_adversary(RandomArm(), name, 0.5)
    record_velocities(env, np.ones(env.adversary.size))
    actual = record_velocities(env, np.zeros(env.adversary.size))
    np.testing.assert_array_equal(actual, record_velocities(RandomArm()))


@pytest.mark.parametrize("name", ["force", "physics"])
def test_model_is_found_behind_dm_controls_physics(name):
    class Shim(gym.Env):
        """Like shimmy's adapter, it forwards unknown attributes to the dm_control environment."""

        action_space, observation_space = Arm.action_space, Arm.observation_space

        def __init__(self):
            arm = Arm()
            model, data = SimpleNamespace(ptr=arm.model), SimpleNamespace(ptr=arm.data)
            self._env = SimpleNamespace(physics=SimpleNamespace(model=model, data=data))
            self.reset, self.step = arm.reset, arm.step

        def __getattr__(self, name):
            return getattr(self._env, name)

    shim, direct = (add_adversary(env, name, 0.5) for env in (Shim(), Arm()))
    attack = np.ones(direct.adversary.size)
    np.testing.assert_array_equal(
        record_velocities(shim, attack), record_velocities(direct, attack)
    )
