"""Stable-Baselines3 files give the actions of `model.predict`, and loading them runs no code."""

import copy
import pickle
import shutil
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from policy_helpers import (
    OBSERVATIONS,
    CreatesMarker,
    SampledEnv,
    compute_actions,
    load,
    run_sequences,
    sample_sequences,
)
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize

from rhucrl.errors import InputError

VECTOR, IMAGE = Box(-9, 9, (3,)), Box(0, 255, (36, 36, 3), np.uint8)
OFF_POLICY = {"buffer_size": 300, "policy_kwargs": {"net_arch": [16]}}


def assert_matches_predict(model, env, directory):
    model.save(directory / "model.zip")
    space = env.observation_space
    space.seed(0)
    samples = [space.sample() for _ in range(20)]
    expected = np.array([model.predict(each, deterministic=True)[0] for each in samples])
    assert len(np.unique(expected)) > 1
    flat = torch.tensor(np.array([gym.spaces.flatten(space, each) for each in samples])).float()
    policy = load(directory / "model.zip", lambda: SampledEnv(space, env.action_space))
    assert compute_actions(policy, flat).ravel() == pytest.approx(expected.ravel(), abs=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "policy_name", "env", "options"),
    [
        (A2C, "MlpPolicy", SampledEnv(MultiDiscrete([3, 4])), {}),
        (PPO, "CnnPolicy", SampledEnv(IMAGE), {"n_steps": 64}),
        (PPO, "MultiInputPolicy", SampledEnv(Dict(a=IMAGE, b=Discrete(3))), {"n_steps": 64}),
        (TRPO, "MlpPolicy", SampledEnv(VECTOR), {"use_sde": True}),
        (ARS, "LinearPolicy", SampledEnv(VECTOR), {"zero_policy": False}),
        (MaskablePPO, "MlpPolicy", SampledEnv(VECTOR, Discrete(3)), {}),
        (DQN, "MlpPolicy", SampledEnv(Discrete(16), Discrete(4)), {"buffer_size": 10}),
        (QRDQN, "MlpPolicy", SampledEnv(VECTOR, Discrete(9)), OFF_POLICY),
        *[(each, "MlpPolicy", SampledEnv(VECTOR), OFF_POLICY) for each in (SAC, TD3, TQC, CrossQ)],
    ],
)
def test_actions_match_predict(algorithm, policy_name, env, options, tmp_path):
    assert_matches_predict(
        algorithm(policy_name, env, seed=0, **copy.deepcopy(options)), env, tmp_path
    )


def test_dict_keys_are_matched_by_name(tmp_path):
    parts = [("goal", VECTOR), ("position", Box(-1, 1, (3,)))]
    options = {"policy_kwargs": {"activation_fn": torch.nn.ELU}}
    model = PPO("MultiInputPolicy", SampledEnv(Dict(parts)), seed=0, **options)
    assert_matches_predict(model, SampledEnv(Dict(parts[::-1])), tmp_path)
    with pytest.raises(InputError, match="doesn't fit"):
        load(tmp_path / "model.zip", lambda: SampledEnv(Dict(goal=VECTOR, speed=VECTOR)))


def test_recurrent_policy_carries_its_lstm_state(tmp_path):
    options = {"n_lstm_layers": 2, "lstm_hidden_size": 5}
    model = RecurrentPPO("MlpLstmPolicy", "Pendulum-v1", seed=0, policy_kwargs=options)
    model.save(tmp_path / "model.zip")
    sequences, state, expected = sample_sequences(), None, []
    for observations in sequences:
        actions, state = model.predict(observations.numpy(), state, deterministic=True)
        expected.append(actions)
    actual = run_sequences(load(tmp_path / "model.zip"), sequences)
    assert actual == pytest.approx(np.stack(expected), abs=1e-7)


def test_environment_with_action_masks_is_refused(tmp_path):
    class MaskedEnv(SampledEnv):
        def action_masks(self):
            return [False, True]

    MaskablePPO("MlpPolicy", MaskedEnv(VECTOR, Discrete(2))).save(tmp_path / "model.zip")
    with pytest.raises(InputError, match="action_masks"):
        load(tmp_path / "model.zip", lambda: MaskedEnv(VECTOR, Discrete(2)))


def test_training_entries_are_not_unpickled(tmp_path):
    model = PPO("MlpPolicy", SampledEnv(VECTOR), seed=0)
    model.learning_rate = CreatesMarker(tmp_path / "marker")
    assert_matches_predict(model, SampledEnv(VECTOR), tmp_path)
    assert not (tmp_path / "marker").exists()


def test_required_entry_outside_the_allowlist_is_refused(tmp_path):
    model = PPO("MlpPolicy", "Pendulum-v1")
    model.policy_kwargs = {"net_arch": CreatesMarker(tmp_path / "marker")}
    model.save(tmp_path / "model.zip")
    with pytest.raises(InputError, match=r"audit\.trust_policy=true"):
        load(tmp_path / "model.zip")
    assert not (tmp_path / "marker").exists()


def test_custom_class_needs_trust(tmp_path):
    class NegatingExtractor(FlattenExtractor):
        def forward(self, observations):
            return -observations

    options = {"features_extractor_class": NegatingExtractor}
    model = PPO("MlpPolicy", "Pendulum-v1", policy_kwargs=options)
    model.save(tmp_path / "model.zip")
    with pytest.raises(InputError, match=r"NegatingExtractor.*audit\.trust_policy=true"):
        load(tmp_path / "model.zip")
    expected = model.predict(OBSERVATIONS.numpy(), deterministic=True)[0]
    actual = compute_actions(load(tmp_path / "model.zip", trust_policy=True))
    assert actual == pytest.approx(expected)


def train_model(algorithm, directory, seed=0, normalize=True):
    """Saves model.zip, vecnormalize.pkl and a checkpoint. Returns the expected actions."""
    env = make_vec_env("Pendulum-v1", seed=seed)
    env = VecNormalize(env) if normalize else env
    options = OFF_POLICY if algorithm is SAC else {"n_steps": 64, "n_epochs": 1}
    callback = CheckpointCallback(40, directory, save_vecnormalize=True)
    model = algorithm("MlpPolicy", env, seed=seed, **options).learn(64, callback)
    model.save(directory / "model.zip")
    observations = OBSERVATIONS.numpy()
    if normalize:
        env.save(directory / "vecnormalize.pkl")
        observations = env.normalize_obs(observations)
    return model.predict(observations, deterministic=True)[0]


@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_only_statistics_that_belong_to_the_model_are_used(algorithm, tmp_path):
    own, other = tmp_path / "own", tmp_path / "other"
    expected, path = train_model(algorithm, own), own / "model.zip"
    train_model(algorithm, other, seed=1)
    shutil.copy(other / "vecnormalize.pkl", own / "a_vecnormalize.pkl")

    policy = load(path)
    assert compute_actions(policy) == pytest.approx(expected)
    assert policy.details == {"statistics_file": str(own / "vecnormalize.pkl")}
    checkpoint = load(own / "rl_model_40_steps.zip")
    assert checkpoint.details["statistics_file"].endswith("rl_model_vecnormalize_40_steps.pkl")

    (own / "Pendulum-v1").mkdir()
    nested = shutil.move(own / "vecnormalize.pkl", own / "Pendulum-v1")
    assert compute_actions(load(path)) == pytest.approx(expected)

    moved = shutil.move(nested, tmp_path)
    with pytest.raises(InputError, match=r"a_vecnormalize\.pkl.*audit\.vec_normalize"):
        load(path)
    assert compute_actions(load(path, vec_normalize=str(moved))) == pytest.approx(expected)
    assert compute_actions(load(path, vec_normalize="none")) != pytest.approx(expected)
    with pytest.raises(InputError, match="can't read VecNormalize"):
        load(path, vec_normalize=str(tmp_path / "absent.pkl"))


@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_model_without_normalization_needs_no_statistics(algorithm, tmp_path):
    expected = train_model(algorithm, tmp_path, normalize=False)
    VecNormalize(make_vec_env("CartPole-v1")).save(tmp_path / "unrelated.pkl")
    with pytest.raises(InputError, match="for other observations"):
        load(tmp_path / "model.zip", vec_normalize=str(tmp_path / "unrelated.pkl"))
    policy = load(tmp_path / "model.zip")
    assert compute_actions(policy) == pytest.approx(expected) and not policy.details


def test_missing_statistics_of_an_off_policy_model_are_detected(tmp_path):
    def make_env():
        return SampledEnv(Box(49, 51, (3,)))

    model = SAC("MlpPolicy", VecNormalize(make_vec_env(make_env)), seed=0, **OFF_POLICY)
    model.learn(20).save(tmp_path / "model.zip")
    with pytest.raises(InputError, match="trained with VecNormalize"):
        load(tmp_path / "model.zip", make_env)


def test_statistics_run_code_only_if_named_and_trusted(tmp_path):
    expected, path = train_model(PPO, tmp_path), tmp_path / "vecnormalize.pkl"
    statistics = pickle.loads(path.read_bytes())
    vars(statistics).update(
        class_attributes={}, returns=0, extra=CreatesMarker(tmp_path / "marker")
    )
    statistics.save(path)
    with pytest.raises(InputError, match=r"audit\.vec_normalize"):
        load(tmp_path / "model.zip", trust_policy=True)
    with pytest.raises(InputError, match=r"audit\.trust_policy=true"):
        load(tmp_path / "model.zip", vec_normalize=str(path))
    assert not (tmp_path / "marker").exists()
    policy = load(tmp_path / "model.zip", vec_normalize=str(path), trust_policy=True)
    assert compute_actions(policy) == pytest.approx(expected)


def test_unusable_file_is_refused(tmp_path):
    PPO("MlpPolicy", "Pendulum-v1").save(path := tmp_path / "model.zip")
    with pytest.raises(InputError, match="it takes observations in"):
        load(path, "CartPole-v1")
    with pytest.raises(InputError, match="it acts in"):
        load(path, lambda: SampledEnv(VECTOR))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="truncated or damaged"):
        load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("notes.txt", "")
    with pytest.raises(InputError, match="not a Stable-Baselines3 model"):
        load(path)
