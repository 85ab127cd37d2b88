"""Time RLSPE and RLSPI beside their peers, on the same data and threads.

    python scripts/benchmarks/rlspi_speed.py                # against NumPy and MushroomRL
    python scripts/benchmarks/rlspi_speed.py gpu            # seeds × radii, CUDA against the CPU

`mushroom` needs `pip install --no-deps mushroom-rl opencv-python-headless`: with its own pins it
would replace torch and NumPy. Times are the median and the range over the repeats.
"""

import argparse
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.toy_text import FrozenLakeEnv
from rlspi_timing import Contenders, build_parser, compare, run_parts
from torch import Tensor

import rlspi

BOX = [-2.4, -3.0, -0.21, -3.0], [2.4, 3.0, 0.21, 3.0]
DISCOUNT, RIDGE, RADIUS = 0.99, 1e-5, 0.01
CHUNK_SIZE = 2000
LSPI_SAMPLES = 20_000  # on other data LSPI may cycle, and MushroomRL would then never stop


def select_balancing_action(states: Any) -> Any:
    """Push towards where the pole leans. It falls next_phi about 40 steps."""
    return 1 * (states[..., 2] > 0)


def sample_cartpole(count: int, exploration: float, seed: int = 0) -> rlspi.Transitions:
    """From `select_balancing_action`, with a random action with probability `exploration`."""
    env, generator, rows = gym.make("CartPole-v1"), np.random.default_rng(seed), []
    state, _ = env.reset(seed=seed)
    for _ in range(count):
        action = (
            generator.integers(2)
            if generator.random() < exploration
            else select_balancing_action(state)
        )
        successor, reward, terminated, truncated, _ = env.step(action)
        rows.append((state, action, reward, successor, terminated))
        state = env.reset()[0] if terminated or truncated else successor
    return stack_transitions(rows)


def sample_frozen_lake(count: int) -> rlspi.Transitions:
    """From uniformly random states and actions."""
    env, rows = FrozenLakeEnv(map_name="8x8"), []
    env.reset(seed=0)
    for state, action in np.random.default_rng(0).integers((64, 4), size=(count, 2)):
        env.s = state
        successor, reward, terminated, _, _ = env.step(action)
        rows.append(([state], action, reward, [successor], terminated))
    return stack_transitions(rows)


def stack_transitions(rows: list[Any]) -> rlspi.Transitions:
    return rlspi.Transitions(*(torch.tensor(np.array(field)) for field in zip(*rows, strict=True)))


def run_numpy_rlspe(samples: rlspi.Transitions, features: rlspi.Features, blocks: int) -> Tensor:
    """The paper's recursion with λ = 0 and the sphere, with B⁻¹ kept by Sherman and Morrison.

    With 1 block it works on φ(s, a) as printed. With 2 it skips the other action's zeros.
    Either way the features are computed in one batch.
    """
    size, ridge = 2 * features.size // blocks, RIDGE * len(samples)
    table = features(samples.states).numpy()
    state_features, next_features = (
        table,
        (features(samples.next_states) * ~samples.terminated[:, None]).numpy(),
    )
    actions = np.stack([samples.actions, select_balancing_action(samples.next_states)])
    if blocks == 1:
        state_features, next_features = (
            (np.eye(2)[chosen, :, None] * each[:, None]).reshape(-1, size)
            for chosen, each in zip(actions, (state_features, next_features), strict=True)
        )
        actions = np.zeros_like(actions)
    weights, offset, mass, next_sum = np.zeros((4, blocks, size))
    slope, next_gram = np.zeros((blocks, blocks, size, size)), np.zeros((blocks, size, size))
    inverse = np.stack([np.eye(size) / ridge] * blocks)
    rows = zip(
        state_features,
        next_features,
        *actions,
        samples.rewards.tolist(),
        samples.terminated.tolist(),
        strict=True,
    )
    for count, (phi, next_phi, action, next_action, reward, terminated) in enumerate(rows, start=1):
        if action == next_action:
            slope[action, action] += np.outer(phi, DISCOUNT * next_phi - phi)
        else:
            slope[action, next_action] += np.outer(phi, DISCOUNT * next_phi)
            slope[action, action] -= np.outer(phi, phi)
        offset[action] += reward * phi
        mass[action] += DISCOUNT * (not terminated) * phi
        next_sum[next_action] += next_phi
        next_gram[next_action] += np.outer(next_phi, next_phi)
        gain = inverse[action] @ phi
        inverse[action] -= np.outer(gain, gain / (1 + phi @ gain))
        column = weights[..., None]
        variance = (
            np.vdot(column, next_gram @ column) / count - (np.vdot(next_sum, weights) / count) ** 2
        )
        support = -RADIUS * np.sqrt(max(variance, 0))
        direction = (slope @ column).sum(1)[..., 0] + offset + mass * support - ridge * weights
        weights = weights + (inverse @ direction[..., None])[..., 0]
    return torch.from_numpy(table @ weights.reshape(2, -1).T)


def run_rlspe(samples: rlspi.Transitions, features: rlspi.Features, chunk: int) -> Tensor:
    sphere = rlspi.SampledSphere(RADIUS)
    learner = rlspi.RLSPE(
        features, 2, DISCOUNT, sphere, policy=select_balancing_action, ridge=RIDGE
    )
    for start in range(0, len(samples), chunk):
        learner.observe(samples[start : start + chunk])
    learner.solve()
    return learner.forward(samples.states)


def compare_with_numpy(options: argparse.Namespace) -> None:
    problem = sample_cartpole(options.samples, 0.0), rlspi.RandomFourier(*BOX, 499)
    contenders: Contenders = {
        "NumPy, a sample at a time": partial(run_numpy_rlspe, *problem, 1),
        "The same, skipping zero blocks": partial(run_numpy_rlspe, *problem, 2),
        "RLSPE, one chunk": partial(run_rlspe, *problem, options.samples),
        f"RLSPE, chunks of {CHUNK_SIZE:,}": partial(run_rlspe, *problem, CHUNK_SIZE),
    }
    compare(f"RLSPE: {options.samples:,} samples, 500 features × 2 actions", contenders, options)


def prepare_mushroom_lspi(
    samples: rlspi.Transitions, features: rlspi.Features, actions: int
) -> Callable[[], Tensor]:
    """It receives precomputed features, since its own are computed one number at a time."""
    from mushroom_rl.algorithms.value import LSPI
    from mushroom_rl.core import MDPInfo
    from mushroom_rl.policy import EpsGreedy
    from mushroom_rl.utils.spaces import Box, Discrete

    # It bootstraps from terminal states unless their features are 0.
    state_features = features(samples.states).numpy()
    next_features = (features(samples.next_states) * ~samples.terminated[:, None]).numpy()
    terminated = samples.terminated.numpy()
    dataset = list(
        zip(
            state_features,
            samples.actions[:, None].numpy(),
            samples.rewards.numpy(),
            next_features,
            terminated,
            terminated,
            strict=True,
        )
    )
    task = MDPInfo(Box(-np.inf, np.inf, (features.size,)), Discrete(actions), DISCOUNT, 500)
    shapes = {"input_shape": (features.size,), "output_shape": (actions,), "n_actions": actions}

    def run() -> Tensor:
        agent = LSPI(task, EpsGreedy(0.0), approximator_params=shapes, epsilon=1e-4)
        agent.fit(dataset)
        return torch.from_numpy(agent.approximator.predict(state_features))

    return run


def run_lspi(samples: rlspi.Transitions, features: rlspi.Features, actions: int) -> Tensor:
    learner = rlspi.RLSPI(
        features, actions, DISCOUNT, rlspi.ActionMixing(0), ridge=0, value_cap=None
    )
    learner.observe(samples)
    learner.solve()
    return learner.action_values(samples.states)


def compare_with_mushroom(options: argparse.Namespace) -> None:
    """MushroomRL never stops where LSPI cycles, so these are problems on which it converges."""
    problems = {
        "CartPole": (sample_cartpole(LSPI_SAMPLES, 1.0), rlspi.Polynomial(*BOX, 3), 2),
        "FrozenLake 8×8": (sample_frozen_lake(LSPI_SAMPLES), rlspi.Tabular(64), 4),
    }
    for name, problem in problems.items():
        contenders: Contenders = {
            "MushroomRL": prepare_mushroom_lspi(*problem),
            "RLSPI.solve, radius 0": partial(run_lspi, *problem),
        }
        size = f"{problem[1].size} features × {problem[2]} actions"
        title = f"LSPI on {name}: {LSPI_SAMPLES:,} samples, {size}"
        compare(title, contenders, options)


def improve_batch(samples: rlspi.Transitions, device: str) -> Tensor:
    """One round of 50 steps, including the transfer, the features and B."""
    radii = rlspi.ActionMixing([0.0, 0.1, 0.2, 0.3])
    learner = rlspi.RLSPI(rlspi.RandomFourier(*BOX, 499), 2, DISCOUNT, radii).to(device)
    learner.observe(samples)
    learner.improve(50)
    return learner.action_values(samples.states[..., :100, :]).cpu()


def compare_devices(options: argparse.Namespace) -> None:
    count = options.samples // 4
    datasets = [vars(sample_cartpole(count, 1.0, seed)) for seed in range(options.seeds)]
    samples = rlspi.Transitions(
        **{name: torch.stack([each[name] for each in datasets])[:, None] for name in datasets[0]}
    )
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    contenders: Contenders = {name: partial(improve_batch, samples, name) for name in devices}
    for run in contenders.values():
        run()  # loads the kernels
    title = f"RLSPI: {options.seeds} seeds × 4 radii, {count:,} samples, 500 features × 2 actions"
    compare(title, contenders, options)
    if options.profile:
        with torch.profiler.profile() as profile:
            contenders[devices[-1]]()
        for key in ("self_device_time_total", "self_cpu_time_total"):
            for event in sorted(profile.key_averages(), key=attrgetter(key), reverse=True)[:14]:
                print(f"{key} {getattr(event, key) / 1e3:.1f} ms, {event.count} × {event.key[:70]}")


PARTS = {"numpy": compare_with_numpy, "mushroom": compare_with_mushroom, "gpu": compare_devices}

if __name__ == "__main__":
    parser = build_parser(__doc__, PARTS, default=["numpy", "mushroom"])
    parser.add_argument("--samples", type=int, default=20_000, help="of numpy; gpu takes a quarter")
    parser.add_argument("--seeds", type=int, default=16, help="of gpu")
    parser.add_argument("--profile", action="store_true", help="list gpu's slowest operations")
    run_parts(PARTS, parser.parse_args())
