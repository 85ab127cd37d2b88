import numpy as np
import pytest
import torch
from env_helpers import Integrator, create_adversary, create_plant_task, create_task, run_constant

from rhucrl.envs import Adversary, Perturbation, add_adversary
from rhucrl.errors import InputError
from rhucrl.plugins import register_class
from rhucrl.testing.adversaries import check_adversary


class ActionBias(Adversary):
    size = 1

    def __init__(self, actions, strength, probability=1.0):
        super().__init__(actions, strength)
        self.probability = probability

    def perturb_action(self, action, attack, chance):
        return action + self.strength * attack * (chance < self.probability)


class Gust(Perturbation):
    def apply(self, values):
        self.env.unwrapped.state[1] += values[0]


class Wind(Adversary):
    size = 1

    def create_perturbation(self, env):
        return Gust(env)


@pytest.mark.parametrize(
    ("adversary", "env", "kwargs"),
    [
        ("noisy_action", "Pendulum-v1", {}),
        ("noisy_action", "CartPole-v1", {}),
        ("probabilistic_action", "Pendulum-v1", {}),
        ("force", "InvertedPendulum-v5", {}),
        ("physics", "InvertedPendulum-v5", {}),
        ("physics", "CartPole-v1", {"parameters": ["masspole"]}),
        ("parameter", "Pendulum-v1", {"ranges": {"length": [0.5, 2]}}),
        (ActionBias, "Pendulum-v1", {"probability": 0.5}),
        (f"{__name__}:Wind", "Pendulum-v1", {}),
    ],
)
def test_adversary_satisfies_the_contract(adversary, env, kwargs):
    check_adversary(adversary, env, **kwargs)


class IgnoresStrength(ActionBias):
    def perturb_action(self, action, attack, chance):
        return action + attack


class MixesRows(ActionBias):
    def perturb_action(self, action, attack, chance):
        return action + self.strength * attack.mean()


class DetachesAttack(ActionBias):
    def perturb_action(self, action, attack, chance):
        return action + self.strength * attack.detach()


class LastingGravity(Perturbation):
    def apply(self, values):
        self.env.unwrapped.g = 10 + values[0]


class NeverRestores(Wind):
    def create_perturbation(self, env):
        return LastingGravity(env)


@pytest.mark.parametrize(
    ("adversary", "message"),
    [
        (IgnoresStrength, "strength 0"),
        (MixesRows, "each row alone"),
        (DetachesAttack, "differentiable"),
        (NeverRestores, "remove must undo"),
    ],
)
def test_contract_violation_is_reported(adversary, message):
    with pytest.raises(AssertionError, match=message):
        check_adversary(adversary)


def test_action_plugin_is_clipped_and_gets_chances():
    task = create_plant_task(Integrator)
    adversary = create_adversary(task, register_class(ActionBias), 0.8, kwargs={"probability": 0.3})
    _, steps = run_constant(task, range(50), 20, 0.5, adversary, 1.0)
    assert set(steps.effect.ravel()) == {0.5, 1.0}
    assert (steps.effect == 1).mean() == pytest.approx(0.3, abs=0.05)
    assert adversary.effect(*torch.tensor([[0.5], [1.0], [0.0]])).item() == 1


def test_perturbation_plugin_reaches_each_instance_and_the_wrapper():
    task = create_task("Pendulum-v1")
    adversary = create_adversary(task, register_class(Wind), 0.5)
    _, steps = run_constant(task, [0, 0], 1, 0.0, adversary, np.array([[0], [-1]]))
    still, windy = steps.next_observation[0]
    assert windy[2] - still[2] == pytest.approx(-0.5, abs=1e-6)
    assert steps.effect[0].tolist() == [[0, 0], [0, -1]]

    env = add_adversary(task.make(), Wind, 0.5)
    env.reset(seed=0)
    np.testing.assert_array_equal(env.step({"agent": [0.0], "adversary": [-1]})[0], windy)


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("no_such_module:Wind", {}, "can't be imported"),
        (f"{__name__}:Gust", {}, "subclass of rhucrl.Adversary"),
        (f"{__name__}:Wind", {"speed": 1}, "adversary.kwargs.*speed"),
        ("rhucrl.envs:Adversary", {}, "must set `size`"),
        ("physics", {"speed": 1}, "adversary.kwargs does nothing"),
    ],
)
def test_invalid_plugin_is_refused(name, kwargs, message):
    with pytest.raises(InputError, match=message):
        create_adversary(create_task("Pendulum-v1"), name, 0.1, kwargs=kwargs)
