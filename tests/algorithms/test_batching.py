"""The seed axis, derived defaults, and what graph capture and compilation need of the update."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from toy_games import (
    CPU,
    PHYSICS,
    Saddle,
    Tank,
    create_fitted_algorithm,
    create_trainer,
    run_episodes,
    sample_batch,
)

import rhucrl
from rhucrl.algorithms.deep.defaults import derive_defaults
from rhucrl.config import train_settings
from rhucrl.envs import build_task
from rhucrl.training.deep_trainer import DeepTrainer

BRIEF = "episodes=3 learner.updates_per_step=0.1 model.ensemble.steps=10 learner.activation=silu"
STATES = torch.linspace(-1, 1, 7)[:, None]


def make_pendulum():
    return gym.make("Pendulum-v1")


def create_preset_trainer(*overrides, device=CPU):
    settings = train_settings(overrides)
    return DeepTrainer(settings, build_task(settings.env), device)


@pytest.mark.parametrize("name", ["rhucrl", "sac"])
def test_seed_learns_the_same_alone_and_beside_one_that_turns_nan(name):
    """Up to rounding, which can change the choice between two corners of nearly equal value."""
    alone = create_trainer(Saddle, f"{PHYSICS} {BRIEF} algorithm={name} seed=6")
    batch = create_trainer(Saddle, f"{PHYSICS} {BRIEF} algorithm={name} seed=5 num_seeds=3")
    run_episodes(batch, 1)
    batch.algorithm.state_dict()["learner"]["critics"][0] = torch.nan
    expected, actual = run_episodes(alone)[-1], run_episodes(batch)[-1]

    assert list(batch.failures) == [5]
    assert "no longer finite" in batch.failures[5]
    assert list(actual) == [6, 7]
    for key in "return", "loss/critic", "loss/agent":
        assert actual[6][key] == pytest.approx(expected[6][key], rel=1e-2)
        assert actual[7][key] != pytest.approx(expected[6][key], rel=1e-2)
    policies = (trainer.select_policies()[6].policy(STATES) for trainer in (batch, alone))
    torch.testing.assert_close(*policies, atol=1e-2, rtol=0)


def test_exploding_values_stop_a_seed():
    trainer = create_trainer(Saddle, f"{BRIEF} algorithm=sac num_seeds=2")
    run_episodes(trainer, 1)
    trainer.algorithm.state_dict()["learner"]["value_mean"][1] = 1e12
    run_episodes(trainer)
    assert "exploded" in trainer.failures[1]
    assert list(trainer.select_policies()) == [0]


@pytest.mark.parametrize("preset", ["pendulum", "inverted_pendulum", "reacher", "hopper", "ant"])
def test_presets_and_gym_get_the_same_learner(preset):
    actual, expected = train_settings([f"env={preset}"]), train_settings(["env=gym"])
    assert (actual.learner, actual.model) == (expected.learner, expected.model)


def test_checkpoint_keeps_the_sizes_that_another_device_derived():
    source, target = (create_preset_trainer("env=reacher") for _ in range(2))
    for_gpu = derive_defaults(source.task.spec, torch.device("cuda"))
    assert for_gpu["learner.agent_hidden"] != target.algorithm.settings.learner.agent_hidden
    source.algorithm._build(for_gpu)
    target.load_state_dict(source.state_dict())
    observations = torch.ones(2, source.task.observation_size)
    policies = (trainer.get_current_policies()[0](observations) for trainer in (source, target))
    torch.testing.assert_close(*policies)


def test_three_episodes_need_few_resets():
    class Counted(Saddle):
        reset_count = 0

        def reset(self, **options):
            Counted.reset_count += 1
            return super().reset(**options)

    trainer = create_trainer(Counted, BRIEF)
    before = Counted.reset_count
    run_episodes(trainer)
    trainer.select_policies()
    assert Counted.reset_count - before <= 6 + 12
    data = trainer.algorithm.buffer.transitions
    assert np.flatnonzero(data.compute_start_mask()[0]).tolist() == [0, 50, 100]


@pytest.mark.parametrize(
    "override",
    [
        "learner.imagined_rollouts=1e9",
        "learner.batch_size=1e9",
        "learner.rollout_steps=1e9",
        "learner.selection.starts=1e9",
        "learner.critic_hidden=[1000000,1000000]",
        "model.ensemble.members=1e9",
        "model.ensemble.steps=1e12",
        "model.calibration_episodes=1e9",
    ],
)
def test_absurd_size_is_refused_before_it_is_allocated(override, tmp_path):
    with pytest.raises(rhucrl.InputError, match="memory"):
        rhucrl.train("pendulum", override, out=tmp_path / "run", progress=False)


VARIANTS = [
    (make_pendulum, "env.known_reward=true env.known_termination=true"),
    (make_pendulum, "model=gp adversary=parameter"),
    (Tank, "adversary=probabilistic_action model.ensemble.layer_norm=true"),
    (make_pendulum, "algorithm=rarl"),
]


@pytest.mark.parametrize(("env", "overrides"), VARIANTS)
def test_compiled_loss_is_one_graph_and_equals_the_eager_one(env, overrides):
    algorithm = create_fitted_algorithm(f"{BRIEF} learner.rollout_steps=1 {overrides}", env)
    learner, batch = algorithm.learner, sample_batch(algorithm)
    torch.compiler.reset()
    compiled = torch.compile(
        learner.compute_loss, fullgraph=True, dynamic=False, backend="aot_eager"
    )

    def compute_with_gradients(compute_loss):
        loss, statistics = compute_loss(*batch)
        return statistics, torch.autograd.grad(loss, list(learner.optimizer.weights.values()))

    expected = compute_with_gradients(learner.compute_loss)
    torch.testing.assert_close(compute_with_gradients(compiled), expected)


class OperationRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        self.operations.append((str(operation), getattr(result, "shape", None)))
        return result


@pytest.mark.parametrize(("env", "overrides"), VARIANTS)
def test_update_can_be_captured(env, overrides):
    """A graph replays the same kernels on the same memory, and can't read back or draw numbers."""
    trainer = create_trainer(env, f"{BRIEF} {overrides}")
    algorithm, traces, addresses = trainer.algorithm, [], []
    for episode in range(2):
        run_episodes(trainer, 1)
        batch = sample_batch(algorithm, episode)
        with OperationRecorder() as recorder:
            algorithm.learner.update(*batch)
        traces.append(recorder.operations)
        state = algorithm.state_dict()
        sections = (state[name].values() for name in ("learner", "world_model", "model"))
        addresses.append([tensor.data_ptr() for section in sections for tensor in section])
    assert traces[0] == traces[1]
    assert addresses[0] == addresses[1]
    forbidden = "_local_scalar_dense", "nonzero", "rand", "lift_fresh"
    assert not [name for name, _ in traces[0] if any(word in name for word in forbidden)]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", ["rhucrl", "sac"])
def test_captured_and_eager_updates_agree(name, monkeypatch):
    device, weights = torch.device("cuda"), []
    trainers = [create_preset_trainer(f"algorithm={name}", device=device) for _ in range(2)]
    trainers[0].advance()
    trainers[1].load_state_dict(trainers[0].state_dict())
    for trainer in trainers:
        trainer.algorithm.update(8, trainer.algorithm.open_streams("test"))
        weights.append(trainer.algorithm.learner.optimizer.weights)
        monkeypatch.setattr("rhucrl.nn.graph.WARM_UP_CALLS", 100)  # never captures
    torch.testing.assert_close(*weights, atol=1e-3, rtol=0)
