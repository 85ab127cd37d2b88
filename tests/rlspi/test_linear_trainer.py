import io
import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.testing import assert_close

import rhucrl
import rlspi
from rhucrl.algorithms.linear.algorithm import LinearAlgorithm
from rhucrl.algorithms.linear.exploration import GREEDY, sample_exploration_plan
from rhucrl.config import train_settings
from rhucrl.envs import build_task
from rhucrl.errors import InputError
from rhucrl.settings.linear import LinearSettings
from rhucrl.streams import Streams
from rhucrl.training.linear_trainer import LinearTrainer

CPU = torch.device("cpu")
SHORT_RUN = [
    "env.horizon=40",
    "episodes=6",
    "linear.first_round_episodes=2",
    "linear.round_episodes=2",
    "linear.steps_per_round=5",
    "linear.selection_episodes=2",
]


def create_trainer(*overrides, factory=None):
    settings = train_settings(["algorithm=rlspi", *overrides])
    return LinearTrainer(settings, build_task(settings.env, factory), CPU)


def run_to_completion(trainer):
    """Each seed's metrics, without those that depend on the clock."""
    rows = {seed: [] for seed in trainer.seeds}
    while not trainer.finished:
        for seed, row in trainer.advance().items():
            rows[seed].append({key: value for key, value in row.items() if "time/" not in key})
    return rows


def compute_episode_return(policy, env, seed):
    observation, total, done = env.reset(seed=seed)[0], 0.0, False
    while not done:
        flat = gym.spaces.flatten(env.observation_space, observation)
        action = policy(torch.tensor(flat, dtype=torch.float32)[None])[0].numpy()
        observation, reward, *ends, _ = env.step(action if action.ndim else int(action))
        total, done = total + reward, any(ends)
    return total


class Corridor(gym.Env):
    """Unbounded, in large units, with a constant observation and actions that don't start at 0."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gym.spaces.Discrete(3, start=-1)
    step_count = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-5, 5)
        return self.get_observation(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        Corridor.step_count += 1
        self.position += action
        return self.get_observation(), -abs(self.position), abs(self.position) < 0.6, False, {}

    def get_observation(self):
        return np.array([1e6 + 1e4 * self.position, 7], np.float32)


@pytest.mark.parametrize(("env", "solved"), [("cartpole", 475), ("mountain_car", 90)])
def test_the_preset_solves_its_task(env, solved):
    trainer = create_trainer(f"env={env}", "seed=100")
    run_to_completion(trainer)
    policy, original = trainer.select_policies()[100].policy, gym.make(trainer.settings.env.id)
    assert np.mean([compute_episode_return(policy, original, seed) for seed in range(5)]) >= solved


def test_lspi_on_the_lake_comes_close_to_exact_dp():
    trainer = create_trainer("env=frozen_lake", "algorithm=lspi", "seed=100")
    run_to_completion(trainer)
    transitions, rewards = torch.zeros(16, 4, 16), torch.zeros(16, 4)
    for state, row in gym.make("FrozenLake-v1").unwrapped.P.items():
        for action, outcomes in row.items():
            for probability, successor, reward, _ in outcomes:
                transitions[state, action, successor] += probability
                rewards[state, action] += probability * reward
    problem = transitions, rewards, 0.99, rlspi.L1Ball(0)
    policy_values = rlspi.robust_policy_evaluation(
        *problem, trainer.select_policies()[100].policy(torch.eye(16))
    )
    assert policy_values[0] >= 0.95 * rlspi.robust_value_iteration(*problem).values[0]


@pytest.mark.parametrize("features", ["rbf", "polynomial", "fourier"])
def test_an_unscaled_environment_is_learned_and_every_step_is_counted(features):
    overrides = "env=gym", "env.horizon=30", "episodes=23", f"linear.features={features}"
    trainer = create_trainer(*overrides, factory=Corridor)
    Corridor.step_count = 0
    rows = run_to_completion(trainer)[0]
    output = trainer.select_policies()[0]
    assert [row["episode"] for row in rows] == [5, 10, 15, 20, 23]
    assert output.env_steps == rows[-1]["env_steps"] == Corridor.step_count > 23 * 30
    assert output.policy(torch.tensor([[1e6 - 3e4, 7], [1e6 + 3e4, 7]])).tolist() == [1, -1]


@pytest.mark.parametrize(
    ("env", "curves"),
    [
        ("cartpole", {"force_mag", "length", "action_noise"}),
        ("mountain_car", {"power"}),
        ("frozen_lake", {"success_rate", "action_noise"}),
    ],
)
def test_a_preset_alone_gives_a_whole_run(env, curves, tmp_path):
    result = rhucrl.train(
        env, *SHORT_RUN, "audit.effort=0.01", "audit.episodes=2", out=tmp_path, progress=False
    )
    (seed,) = json.loads((tmp_path / "summary.json").read_text())["seeds"]
    assert set(seed["parameter_curves"]) == curves
    assert all(name in result.report.read_text() for name in curves)
    assert len((tmp_path / "seed_0/metrics.jsonl").read_text().splitlines()) == 3

    trainer = create_trainer(f"env={env}", *SHORT_RUN)
    run_to_completion(trainer)
    exported = torch.export.load(tmp_path / "seed_0/policy.pt2").module()
    for count in (1, 50):
        observations = 0.1 * Streams([0], CPU).normal(count, trainer.task.observation_size)[0]
        assert_close(exported(observations), trainer.select_policies()[0].policy(observations))
    assert trainer.task.action_space.contains(exported(observations)[0].numpy())


def test_the_best_round_is_the_output():
    trainer, scores, weights = (
        create_trainer(
            "env=cartpole",
            *SHORT_RUN,
            "env.horizon=200",
            "linear.on_policy=true",
            "episodes=12",
            "num_seeds=4",
        ),
        [],
        [],
    )
    while not trainer.finished:
        scores.append([row["greedy_return"] for row in trainer.advance().values()])
        weights.append(trainer.algorithm.weights)
    best = [max(range(6), key=lambda index: (scores[index][seed], index)) for seed in range(4)]
    assert set(best) != {5}
    for seed, output in trainer.select_policies().items():
        assert output.policy.weights.equal(weights[best[seed]][seed])


@pytest.mark.parametrize(
    "overrides",
    [
        ["env=cartpole", "linear.trace_decay=0.5"],
        ["env=cartpole", "linear.on_policy=true", "linear.exploration=0"],
        ["env=frozen_lake", "linear.uncertainty=sphere"],
        ["env=gym", "env.id=CartPole-v1", "linear.uncertainty=action_effect"],
        ["env=pendulum", "linear.uncertainty=displacement"],
    ],
)
def test_a_resumed_run_is_identical_and_a_seed_ignores_its_batch(overrides):
    uninterrupted = create_trainer(*overrides, *SHORT_RUN, "num_seeds=3")
    rows = run_to_completion(uninterrupted)

    interrupted, file = (
        create_trainer(*overrides, *SHORT_RUN, "num_seeds=3", "episodes=2"),
        io.BytesIO(),
    )
    run_to_completion(interrupted)
    torch.save(interrupted.state_dict(), file)
    resumed = create_trainer(*overrides, *SHORT_RUN, "num_seeds=3")
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert run_to_completion(resumed) == {seed: seed_rows[1:] for seed, seed_rows in rows.items()}
    assert_close(resumed.state_dict(), uninterrupted.state_dict(), atol=0, rtol=0)

    single = create_trainer(*overrides, *SHORT_RUN, "seed=1")
    assert_close(run_to_completion(single)[1], rows[1])
    assert_close(
        single.select_policies()[1].policy.state_dict(),
        uninterrupted.select_policies()[1].policy.state_dict(),
    )


def test_a_diverged_seed_stops_alone():
    healthy, corrupted = (
        create_trainer("env=cartpole", *SHORT_RUN, "num_seeds=2") for _ in range(2)
    )
    rows = run_to_completion(healthy)
    corrupted.advance()
    state = corrupted.state_dict()
    state["algorithm"]["weights"][0] = torch.inf
    corrupted.load_state_dict(state)
    assert run_to_completion(corrupted) == {0: [], 1: rows[1][1:]}
    assert "diverged" in corrupted.failures[0]
    assert list(corrupted.select_policies()) == [1]


def test_a_simulator_that_always_diverges_fails_the_seed():
    class Broken(Corridor):
        def step(self, action):
            return self.get_observation(), np.nan, False, False, {}

    trainer = create_trainer("env=gym", *SHORT_RUN, factory=Broken)
    assert run_to_completion(trainer) == {0: []}
    assert "simulator diverged" in trainer.failures[0]


class Cliff(Corridor):
    """Every step costs, and the reward is NaN beyond position 8."""

    def step(self, action):
        self.position = max(self.position + action, -8)
        reward = np.nan if self.position > 8 else -10 + 0.1 * self.position
        return self.get_observation(), reward, False, False, {}


def test_a_divergence_is_neither_rewarded_nor_learned():
    trainer = create_trainer("env=gym", "env.horizon=40", "episodes=30", factory=Cliff)
    rows = run_to_completion(trainer)[0]
    assert max(max(row["return"], row["greedy_return"]) for row in rows) < 40 * -9.2
    env = gym.wrappers.TimeLimit(Cliff(), 40)
    assert compute_episode_return(trainer.select_policies()[0].policy, env, seed=0) > 40 * -10


def test_an_exclusive_environment_trains_like_an_ordinary_one():
    class Exclusive(Corridor):
        is_open = False

        def __init__(self):
            if Exclusive.is_open:
                raise RuntimeError("the licence is in use")
            Exclusive.is_open = True

        def close(self):
            Exclusive.is_open = False

    sequential, batched = (
        create_trainer("env=gym", *SHORT_RUN, "num_seeds=2", factory=factory)
        for factory in (Exclusive, Corridor)
    )
    assert sequential.task.max_instances == 1
    assert run_to_completion(sequential) == run_to_completion(batched)


def test_the_current_policies_are_copies_of_the_latest_round():
    trainer = create_trainer("env=cartpole", *SHORT_RUN, "linear.selection_episodes=0")
    trainer.advance()
    first = trainer.get_current_policies()[0]
    assert_close(first.state_dict(), trainer.select_policies()[0].policy.state_dict())
    trainer.advance()
    assert not first.weights.equal(trainer.get_current_policies()[0].weights)


def test_the_algorithm_learns_from_transitions_without_an_environment():
    spaces = gym.spaces.Discrete(300), gym.spaces.Discrete(2, start=5)
    algorithm = LinearAlgorithm(LinearSettings(radius=0), *spaces, 1, CPU)
    observations, indices = torch.eye(300).repeat(1, 2, 1), torch.arange(600)[None] // 300
    rewards = (indices == observations.argmax(-1) % 2).float() - 1000
    flags = torch.zeros(1, 600, dtype=torch.bool)
    algorithm.add_transitions(observations, indices, rewards, observations, flags, ~flags)
    assert not algorithm.update().failures
    assert algorithm.export_policy(0)(torch.eye(300)).tolist() == [5, 6] * 150


def test_exploration_has_the_given_probability_and_hold():
    plan = sample_exploration_plan(
        Streams([0], CPU), (50, 2000), action_count=1000, probability=0.3, hold=20
    )
    random = plan != GREEDY
    assert random.float().mean() == pytest.approx(0.3, abs=0.03)
    assert random.sum() / (plan.diff() != 0)[random[..., 1:]].sum() == pytest.approx(20, rel=0.1)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["env=half_cheetah"], r"at most 100 actions, but linear.action_levels=3 gives 3\^6"),
        (["env=hopper", "linear.features=rbf", "linear.grid_points=9"], "GiB of memory"),
        (["env=hopper", "linear.feature_count=9000"], "GiB of memory"),
        (["env=cartpole", "linear.grid_points=1000000000"], "grid_points=1000000000: .* GiB"),
        (["env=cartpole", "linear.degree=1000000000"], "linear.degree must be at most 100"),
        (["env=cartpole", "linear.steps_per_round=1000000000"], "must be at most 100,000"),
        (["env=cartpole", "linear.features=tabular"], "needs Discrete observations"),
        (["env=frozen_lake", "linear.uncertainty=displacement"], "needs continuous"),
        (["env=cartpole", "linear.low=[0]", "linear.high=[1]"], "need 4 entries"),
        (["env=cartpole", "linear.low=[0]"], "need one length"),
        (["env=cartpole", "linear.radius=-0.1"], "linear.radius must be 0 or more"),
        (["env=cartpole", "linear.radius=1.5"], "linear.radius must be between 0 and 1"),
        (["env=cartpole", "linear.discount=1"], "linear.discount must be"),
    ],
)
def test_invalid_settings_are_refused_at_the_start(overrides, message):
    with pytest.raises(InputError, match=message):
        create_trainer(*overrides)
