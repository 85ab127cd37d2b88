"""Steps per second of `Simulators`, beside Gymnasium's SyncVectorEnv with no adversary."""

import argparse
import time
from collections.abc import Callable
from contextlib import closing

import gymnasium as gym

from rhucrl.envs import Simulators, build_adversary, build_task
from rhucrl.settings.env import AdversarySettings, EnvSettings

CASES = [
    ("Pendulum-v1", AdversarySettings("noisy_action", 0.3), 256),
    ("CartPole-v1", AdversarySettings("probabilistic_action", 0.1), 64),
    ("HalfCheetah-v5", AdversarySettings("force", 5.0), 8),
    ("Hopper-v5", AdversarySettings("force", 5.0), 8),
    ("Ant-v5", AdversarySettings("force", 0.5), 8),
]


def measure_call_rate(step: Callable[[], object], seconds: float) -> float:
    """Includes the resets that fall within the time."""
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        step()
        calls += 1
    return calls / elapsed


def measure_gymnasium_rate(env_id: str, count: int, seconds: float) -> float:
    same_step = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
    with closing(gym.make_vec(env_id, count, "sync", same_step)) as envs:
        envs.reset(seed=0)
        envs.action_space.seed(0)
        return count * measure_call_rate(lambda: envs.step(envs.action_space.sample()), seconds)


def measure_simulators_rate(
    env: EnvSettings, attack: AdversarySettings, count: int, seconds: float
) -> float:
    task = build_task(env)
    adversary = build_adversary(attack, task)
    actions = gym.vector.utils.batch_space(task.action_space, count)
    actions.seed(0)
    attacks = gym.spaces.Box(-1, 1, (count, adversary.size), seed=0)
    with Simulators(task, adversary, count) as simulators:
        simulators.reset(range(count))
        rate = measure_call_rate(
            lambda: simulators.step(actions.sample(), attacks.sample()), seconds
        )
    return count * rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=2.0, help="for each cell")
    args = parser.parse_args()

    header = [
        "Environment",
        "Instances",
        "SyncVectorEnv",
        *(f"env.threads={n}" for n in args.threads),
    ]
    print("|", " | ".join(header), "|\n|" + " --- |" * len(header))
    for env_id, attack, count in CASES:
        rates = [measure_gymnasium_rate(env_id, count, args.seconds)] + [
            measure_simulators_rate(
                EnvSettings(id=env_id, threads=threads), attack, count, args.seconds
            )
            for threads in args.threads
        ]
        print(f"| {env_id} | {count} |", " | ".join(f"{rate:,.0f}" for rate in rates), "|")


if __name__ == "__main__":
    main()
