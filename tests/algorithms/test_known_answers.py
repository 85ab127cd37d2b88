"""The whole learner, on games that can be solved by hand."""

import numpy as np
import pytest
import torch
from toy_games import (
    CPU,
    PHYSICS,
    SMALL,
    Cliff,
    Saddle,
    Steady,
    Tank,
    Tracking,
    create_trainer,
    open_streams,
    run_episodes,
)

from rhucrl.algorithms.deep.algorithm import DeepAlgorithm
from rhucrl.config import train_settings
from rhucrl.data import EnvSpec, ReplayBuffer, Transitions
from rhucrl.envs import Adversary
from rhucrl.envs.actions import BoxActions
from rhucrl.training.selection import select_agents

STATES = torch.linspace(-0.2, 0.8, 5)[:, None]


def run_episode(policy, env, seed, load=1.0):
    """The return of 50 steps, and whether the episode terminated."""
    observation, total, env.unwrapped.load = env.reset(seed=seed)[0], 0.0, load
    for _ in range(50):
        action = policy(torch.tensor(observation)[None])[0].numpy()
        observation, reward, terminated, *_ = env.step(action)
        total += reward
        if terminated:
            break
    return total, terminated


@pytest.mark.parametrize(
    "overrides",
    [
        "algorithm=rhucrl episodes=8",
        "algorithm=maximin_mf episodes=20 learner.updates_per_step=2 learner.fine_tune_share=0.3",
    ],
)
def test_learner_finds_the_saddle_point(overrides):
    trainer = create_trainer(Saddle, f"{PHYSICS} learner.adversary_entropy=-1.5 {overrides}")
    run_episodes(trainer)
    algorithm = trainer.algorithm
    policy = algorithm.export_policy(0, algorithm.fine_tune())
    action, attack = algorithm.select_action(
        STATES[None], torch.zeros(1, 5, 1), torch.zeros(1, 5, 2)
    )
    assert policy(STATES) == pytest.approx(0.6, abs=0.08)
    assert attack.mean().item() == pytest.approx(
        (1 - action.mean().item()) / 2, abs=0.15
    )  # the best response


def test_agent_keeps_just_clear_of_a_safety_limit():
    trainer = create_trainer(Cliff, f"{PHYSICS} episodes=10 learner.discount=0.9")
    run_episodes(trainer)
    output = trainer.select_policies()[0]
    pushed, held_back = (run_episode(output.policy, Cliff(), 0, load) for load in (1.5, 0.5))
    assert not pushed[1]
    assert 0.85 * 40 < held_back[0] < 40  # 40 is the best worst case
    assert held_back[0] - 6 < output.pessimistic_return < held_back[0] + 1


def test_output_rule_exports_the_best_agent_and_predicts_its_worst_case():
    """Under `noisy_action` the worst attack here is -1, and the simulator tells what it costs."""
    selection = "learner.selection.attack_steps=30000 learner.selection.finalists=2"
    trainer = create_trainer(Saddle, f"adversary.strength=0.3 episodes=6 {selection}")
    run_episodes(trainer)
    output = trainer.select_policies()[0]
    returns = [
        run_episode(lambda x: 0.7 * output.policy(x) - 0.3, Saddle(), seed)[0] for seed in range(20)
    ]
    assert output.pessimistic_return == pytest.approx(np.mean(returns), abs=2.5)

    best = trainer.algorithm.learner.get_agent_weights()
    poor = best._replace(network=-best.network)
    indices, _ = select_agents(trainer.algorithm, poor.append(best).append(poor))
    assert indices.item() == 1


def test_output_rule_tries_constant_attacks_that_an_untrained_attacker_misses():
    class Burden(Saddle):
        def step(self, action):
            return self.state, -2 * (self.load - 1), False, False, {}

    trainer = create_trainer(Burden, f"{PHYSICS} episodes=3 learner.selection.attack_steps=1")
    run_episodes(trainer)
    assert trainer.select_policies()[0].pessimistic_return == pytest.approx(-50, abs=8)


def test_agent_hedges_between_both_ends_of_a_hidden_parameter():
    hidden = "adversary=parameter +adversary.ranges.load=[-0.2,1.0]"
    short = "env.horizon=5 learner.updates_per_step=4 model.ensemble.steps=40"
    # Each agent oscillates about the answer, so this needs the default fine-tuning and choice.
    defaults = "learner.fine_tune_share=1.2 learner.selection.finalists=4"
    trainer = create_trainer(Tracking, f"{hidden} {short} {defaults} episodes=24")
    run_episodes(trainer)
    output = trainer.select_policies()[0]
    assert output.policy(STATES).mean() == pytest.approx(0.4, abs=0.15)
    assert output.pessimistic_return == pytest.approx(5 * -(0.6**2), abs=1.2)


@pytest.mark.parametrize("name", ["sac", "hucrl"])
def test_time_limit_is_not_a_termination(name):
    short = "env.horizon=2 learner.updates_per_step=5 episodes=20 model.ensemble.steps=5"
    no_bonus = "learner.initial_temperature=1e-9"
    trainer = create_trainer(Steady, f"algorithm={name} {short} {no_bonus} learner.discount=0.8")
    trainer.advance()
    trainer.algorithm.learner.critics.mean.zero_()  # the first estimate is right already
    assert -run_episodes(trainer)[-1][0]["loss/agent"] == pytest.approx(5, abs=0.3)


def test_awkward_environment_is_learned_with_no_help():
    trainer = create_trainer(Tank, "episodes=8 learner.discount=0.9")
    assert run_episodes(trainer)[0][0]["return"] < 20 * 1e4
    policy, env = trainer.select_policies()[0].policy, trainer.task.make()
    assert run_episode(policy, env, 0)[0] > 50 * (1e4 - 500)
    assert policy(torch.tensor([[1e9, 6000]])).isfinite().all()  # the dead sensor starts to vary


def test_algorithm_learns_from_a_replay_buffer_alone():
    """s′ = a and r = -(a - 0.5)², so the best action is 0.5 everywhere."""
    state, action = (2 * open_streams().uniform(2, 300, 1) - 1).unbind(1)
    reward, true = -((action[..., 0] - 0.5) ** 2), torch.ones(1, 300, dtype=torch.bool)
    buffer = ReplayBuffer()
    buffer.add(
        Transitions(state, action, action[..., :0], action, reward, action, ~true, true, true)
    )
    spec = EnvSpec(*[np.full(1, bound) for bound in (-1.0, 1.0, -1.0, 1.0)], horizon=10)
    settings = train_settings(f"env=gym {SMALL}".split())
    algorithm = DeepAlgorithm(settings, spec, Adversary(BoxActions(Saddle.action_space)), CPU)
    algorithm.add_transitions(buffer.transitions, open_streams())
    for seed in range(10):
        algorithm.update(25, open_streams(seed))
    assert algorithm.export_policy(0)(STATES) == pytest.approx(0.5, abs=0.1)
