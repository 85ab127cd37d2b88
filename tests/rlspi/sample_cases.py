"""Samples from small MDPs."""

import numpy as np
import torch

import rlspi


def create_balanced_mdp(seed, states=6, actions=2, outcomes=12):
    """Rows are multiples of 1 / outcomes, and every state is an equally common successor.

    Also returns samples whose averages are the exact expectations.
    """
    generator = np.random.default_rng(seed)
    shifts = [np.roll(np.arange(states), shift) for shift in range(states)]
    successors = torch.tensor(
        np.array(
            [
                shifts + [generator.permutation(states) for _ in range(outcomes - states)]
                for _ in range(actions)
            ]
        )
    ).permute(2, 0, 1)
    transitions = torch.nn.functional.one_hot(successors).double().mean(-2)
    rewards = torch.tensor(generator.normal(size=(states, actions)))
    state, action, _ = torch.cartesian_prod(*map(torch.arange, successors.shape)).T
    samples = rlspi.Transitions(
        state[:, None], action, rewards[state, action], successors.reshape(-1, 1)
    )
    return transitions, rewards, samples


def sample_trajectory(transitions, rewards, steps, seed, termination_probability=0.0):
    """One trajectory under uniformly random actions."""
    generator = np.random.default_rng(seed)
    states, actions = rewards.shape
    thresholds, rows, state = transitions.numpy().cumsum(-1), [], 0
    for action, uniform, end in zip(
        generator.integers(actions, size=steps), *generator.random((2, steps)), strict=True
    ):
        successor = (thresholds[state, action, :-1] < uniform).sum()
        rows.append((state, action, successor, end < termination_probability))
        state = generator.integers(states) if end < termination_probability else successor
    state, action, successor, terminated = torch.tensor(np.array(rows)).T
    return rlspi.Transitions(
        state[:, None], action, rewards[state, action], successor[:, None], terminated
    )


def stack_samples(members, shape):
    """The members' samples as one batch of `shape`."""
    fields = {
        name: torch.stack([vars(item)[name] for item in members]) for name in vars(members[0])
    }
    return rlspi.Transitions(**{name: item.unflatten(0, shape) for name, item in fields.items()})


def create_table_policy(actions):
    return lambda states: torch.tensor(actions)[states[..., 0].long()]


def list_states(count):
    return torch.arange(count)[:, None]
