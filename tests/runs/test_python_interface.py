import logging
import os
import random
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from hydra.core.global_hydra import GlobalHydra
from run_helpers import TINY, read_outcome
from sweep_plugins import Bias

import rhucrl

pytestmark = pytest.mark.usefixtures("no_reports")

AUDIT = {"attackers": ["constant"], "episodes": 4, "search_steps": 100}


def make_pendulum():
    return gym.make("Pendulum-v1", g=5.0)


def get_global_state():
    return (
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
        random.getstate(),
        torch.get_num_threads(),
        torch.is_grad_enabled(),
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)],
        [*logging.root.handlers, logging.root.level],
        [*sys.path, Path.cwd()],
        {key: os.environ[key] for key in os.environ if not key.startswith("TORCHINDUCTOR")},
        GlobalHydra.instance().is_initialized(),
    )


def test_train_with_a_factory_and_known_functions(tmp_path, capsys):
    with torch.no_grad():
        before = get_global_state()
        result = rhucrl.train(
            make_pendulum,
            *TINY,
            reward=lambda observation, action, next_observation: torch.full_like(
                action[..., 0], 7.0
            ),
            terminated=lambda next_observation: next_observation[..., 0] > 2,
            adversary={"name": "physics", "strength": np.float32(0.25), "parameters": ("mass",)},
            num_seeds=2,
            threads=2,
            evaluate=True,
            out=tmp_path,
            progress=False,
        )
        assert get_global_state() == before
    assert capsys.readouterr() == ("", "")
    assert [(seed.seed, seed.env_steps) for seed in result.seeds] == [(0, 36), (1, 36)]
    # So the reward was used. The forecast lies below it by the output rule's allowance.
    assert 7 * 12 - 1 < result.seeds[0].pessimistic_return <= 7 * 12
    assert result.robust_return < 0
    assert result.policy(1)(torch.zeros(5, 3)).shape == (5, 1)
    assert "test_python_interface:make_pendulum" in (tmp_path / "config.yaml").read_text()


def test_keywords_equal_overrides_also_off_the_main_thread(tmp_path):
    rhucrl.train("pendulum", *TINY, "learner.discount=0.9", f"out={tmp_path}/a")
    with ThreadPoolExecutor() as pool:
        keywords = {"learner": {"discount": 0.9}, "out": tmp_path / "b"}
        pool.submit(rhucrl.train, None, *TINY, **keywords).result()
    assert read_outcome(tmp_path / "a") == read_outcome(tmp_path / "b")


@pytest.mark.parametrize("out", [None, "audit"])
def test_functions_with_one_name_are_told_apart(tmp_path, monkeypatch, out):
    monkeypatch.chdir(tmp_path)
    returns, digests = set(), set()
    for torque in 0.0, 2.0:
        result = rhucrl.audit(
            lambda observations, torque=torque: torch.full((len(observations), 1), torque),
            {"name": "pendulum", "horizon": 12},
            audit=AUDIT,
            out=out,
        )
        returns.add(result.nominal_return)
        config = yaml.safe_load((result.folder / "config.yaml").read_text())
        digests.add(config["input_digests"]["function"])
    assert len(returns) == len(digests) == 2


def test_plugins_and_policies_are_given_as_classes(tmp_path):
    class Push(rhucrl.Attacker):
        def __init__(self, direction):
            self.direction = direction

        def __call__(self, env):
            return torch.full((*env.shape, 1), self.direction)

    class ConstantTorque(rhucrl.Policy):
        def __init__(self, torque):
            self.torque = torque

        def __call__(self, observation, state):
            return torch.full((len(observation), 1), self.torque), state

    def audit_torque(torque):
        return rhucrl.audit(
            ConstantTorque(torque),
            {"name": "pendulum", "horizon": 12},
            adversary={"name": Bias, "strength": 0.5},
            audit=AUDIT | {"attackers": [Push], "kwargs": {"Push": {"direction": 1.0}}},
            out=tmp_path / str(torque),
        )

    # Half of the action's range of ±2 adds a torque of 1.
    (attacked_return,) = audit_torque(0.0).seeds[0].details["attackers"].values()
    assert attacked_return == pytest.approx(audit_torque(1.0).nominal_return)


def test_bad_arguments(tmp_path):
    with pytest.raises(rhucrl.InputError, match="not the environment itself"):
        rhucrl.train(make_pendulum(), out=tmp_path)
    with pytest.raises(rhucrl.InputError, match="did you mean episodes"):
        rhucrl.train(episode=3, out=tmp_path)
    with pytest.raises(rhucrl.InputError, match=r"env\.kwargs\.dtype can't be a class"):
        rhucrl.train({"kwargs": {"dtype": np.float32}}, out=tmp_path)
    with pytest.raises(rhucrl.InputError, match=r"env\.kwargs\.g must be a number, text"):
        rhucrl.train({"kwargs": {"g": object()}}, out=tmp_path)
    assert not list(tmp_path.iterdir())
