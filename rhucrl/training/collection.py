"""Playing episodes on the real environment, for all seeds together."""

from contextlib import closing

import torch
from torch import Tensor

from rhucrl.algorithms.deep.algorithm import DeepAlgorithm
from rhucrl.algorithms.deep.policies import override_attack
from rhucrl.data import EnvSpec, Transitions
from rhucrl.envs import Task
from rhucrl.rollout import SimulatorEnv, Step, compute_mean_return, rollout, stack_steps
from rhucrl.streams import Streams, derive_seed
from rhucrl.training.shield import Shield

CPU = torch.device("cpu")


def collect_episode(
    task: Task,
    algorithm: DeepAlgorithm,
    episode: int,
    streams: Streams,
    shield: Shield | None = None,
) -> tuple[Transitions, Tensor]:
    """`task.horizon` transitions a seed, and the mean return [seeds] of the episodes in them.

    Where the environment can exist only once, the seeds run in turn.
    """
    seeds, sizes, action_map = algorithm.seeds, algorithm.sizes, task.action_map
    history = algorithm.history
    at_random = episode < algorithm.settings.learner.random_episodes
    # An episode that starts at step t has the fixed attack at index t.
    episode_attacks = algorithm.sample_episode_attacks(task.horizon, streams).cpu()
    cpu_streams = Streams(seeds, CPU, "act", episode)
    noise = cpu_streams.normal(task.horizon, 1, sizes.sampled)
    uniform = 2 * cpu_streams.uniform(task.horizon, 1, sizes.action + sizes.attack) - 1

    def run_seeds(rows: slice) -> Step:
        fixed_attack, actions = episode_attacks[:, :1].clone(), []
        steps: list[Step] = []
        states: list[Tensor] = []

        def select_actions(env: SimulatorEnv) -> tuple[Tensor, Tensor]:
            index, observation = env.step_index, env.observation.float()
            state = history.start(observation)
            is_first = torch.ones_like(env.active[..., None])
            if steps:
                is_first = steps[-1].done[..., None]
                advanced = history.advance(
                    states.pop(), steps[-1].action, steps[-1].attack, observation
                )
                state = state.where(is_first, advanced)
                fixed_attack[rows] = episode_attacks[rows, index, None].where(
                    is_first, fixed_attack[rows]
                )
            states.append(state)
            state = state.expand(len(seeds), -1, -1)
            if at_random:
                action, attack = uniform[:, index].split([sizes.action, sizes.attack], -1)
                attack = override_attack(attack, fixed_attack)
            else:
                action, attack = algorithm.select_action(state, fixed_attack, noise[:, index])
            if shield:
                action = shield.select_action(state, action, attack, is_first, rows)
            actions.append(action[rows])
            return action_map(action[rows]), attack[rows].clone()

        reset_seeds = torch.tensor([[derive_seed(seed, "reset", episode)] for seed in seeds[rows]])
        with closing(SimulatorEnv(task, algorithm.adversary, (len(reset_seeds), 1))) as env:
            env.reset(reset_seeds)
            for step in rollout(env, select_actions, task.horizon, auto_reset=True):
                steps.append(step._replace(action=actions.pop()))
                if shield:
                    shield.record_outcome(step.next_observation, rows)
        return stack_steps(steps)

    size = 1 if task.max_instances == 1 else len(seeds)
    parts = [run_seeds(slice(first, first + size)) for first in range(0, len(seeds), size)]
    steps = Step(*map(torch.cat, zip(*parts, strict=True)))
    returns = compute_mean_return(steps, task.horizon).float()
    steps.truncated[..., -1] |= ~steps.terminated[..., -1]  # the budget ends the last episode
    fields = (getattr(steps, name)[:, 0] for name in Transitions._fields)
    return Transitions(*(x.float() if x.is_floating_point() else x for x in fields)), returns


def count_violations(spec: EnvSpec, data: Transitions) -> tuple[Tensor, Tensor]:
    """The number of episodes [seeds] that cross the limits, and the number of all episodes."""
    episode = data.compute_start_mask().cumsum(1)
    crossed = spec.find_violations(data.next_observation) & data.valid
    latest = (episode * crossed).cummax(1).values
    return (latest.diff(prepend=0 * latest[:, :1]) > 0).sum(1), episode[:, -1]
