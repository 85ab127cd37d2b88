"""Differentiable rollouts of all games on the plausible dynamics."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from rhucrl.algorithms.deep.history import History
from rhucrl.algorithms.deep.policies import BoundPolicies, JointAction, Sizes
from rhucrl.models.world_model import WorldModel
from rhucrl.nn.mlp import Function
from rhucrl.streams import Streams

type Effect = Callable[[Tensor, Tensor, Tensor], Tensor]  # see `Adversary.effect`


class RolloutNoise(NamedTuple):
    """The randomness of a rollout. Each field is [steps, seeds, 1, n, ...]: games share it."""

    policies: Tensor  # standard normal, with one step more than the others
    chance: Tensor  # uniform, for an adversary that acts with some probability
    dynamics: Tensor  # standard normal


def sample_rollout_noise(
    sizes: Sizes, streams: Streams, step_count: int, row_count: int, *leading: int
) -> RolloutNoise:
    """Noise whose fields have the further axes `leading` in front."""
    draws = (
        streams.normal(*leading, step_count + 1, 1, row_count, sizes.sampled),
        streams.uniform(*leading, step_count, 1, row_count, 1),
        streams.normal(*leading, step_count, 1, row_count, sizes.observation),
    )
    return RolloutNoise(*(draw.movedim(0, len(leading) + 1) for draw in draws))


class Trajectory(NamedTuple):
    """Each tensor is [seeds, games, n, ...]. There is one more state and action than steps."""

    states: list[Tensor]
    actions: list[JointAction]
    rewards: list[Tensor]
    survivals: list[Tensor]

    def compute_reach_probability(self) -> Tensor:
        """[seeds, games, steps + 1, n]: the probability of no termination before each state."""
        survivals = [torch.ones_like(self.survivals[0]), *self.survivals]
        return torch.stack(survivals, 2).detach().cumprod(2)


class GameDynamics(NamedTuple):
    world_model: WorldModel
    effect: Effect
    history: History
    beta: Tensor

    def unroll(
        self,
        policies: BoundPolicies,
        critic: Function,
        state: Tensor,
        first_attack: Tensor,
        later_attack: Tensor,
        noise: RolloutNoise,
    ) -> Trajectory:
        """Where nonzero, the two attacks replace the adversary's at the first and later steps.

        `critic` ranks the corners from the second step on. At the first, the adversary's network
        always acts, and so always gets a gradient.
        """
        trajectory = Trajectory(
            [state], [policies.act(state, first_attack, noise.policies[0])], [], []
        )
        for step in range(len(noise.chance)):
            joint = trajectory.actions[-1]
            observation, reward, survival = self.world_model.step(
                state,
                self.effect(joint.action, joint.attack, noise.chance[step]),
                self.beta,
                policies.eta(joint.features),
                noise.dynamics[step],
            )
            state = self.history.advance(state, joint.action, joint.attack, observation)
            trajectory.states.append(state)
            trajectory.actions.append(
                policies.act(state, later_attack, noise.policies[step + 1], critic)
            )
            trajectory.rewards.append(reward)
            trajectory.survivals.append(survival)
        return trajectory


def compute_returns(
    rewards: list[Tensor], survivals: list[Tensor], final_value: Tensor, discount: float
) -> list[Tensor]:
    """G_t = r_t + discount · survival_t · G_(t+1), with G_H = `final_value`."""
    returns = [final_value]
    for reward, survival in zip(rewards[::-1], survivals[::-1], strict=True):
        returns.append(torch.addcmul(reward, survival, returns[-1], value=discount))
    return returns[:0:-1]
