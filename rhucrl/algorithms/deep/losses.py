"""The loss whose gradient improves every player, critic and temperature at once.

Each game's value is G = Σ discount^t · (r_t + bonus_t) + discount^H · (Q(s_H, a_H, ā_H) + bonus_H),
where the bonus is the agent's entropy less the adversary's, each times its temperature. The loss
holds -G; `GamePolicies.bind` reverses the gradient for the players that minimise.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from rhucrl.algorithms.deep.critics import Critics
from rhucrl.algorithms.deep.policies import GamePolicies, JointAction, estimate_entropy
from rhucrl.algorithms.deep.trajectories import GameDynamics, RolloutNoise, compute_returns
from rhucrl.data import Transitions
from rhucrl.settings.learner import LearnerSettings


class Statistics(NamedTuple):
    """Of one batch. Each field is [seeds, games]."""

    critic_loss: Tensor
    value: Tensor
    mean_return: Tensor  # of the critic's targets
    return_variance: Tensor
    agent_entropy: Tensor


class GameLoss(nn.Module):
    """Both losses return a scalar, summed over seeds, and stacked `Statistics`.

    An axis of length 2 is (agent, adversary).
    """

    def __init__(self, settings: LearnerSettings, policies: GamePolicies, critics: Critics) -> None:
        super().__init__()
        self.settings, self.policies, self.critics = settings, policies, critics
        self.log_temperature = nn.Parameter(torch.zeros(len(critics.mean), policies.game_count, 2))
        signs = torch.cat([policies.agent_sign, policies.adversary_sign], -1)
        self.player_sign = nn.Buffer(signs, persistent=False)
        self.target_entropy = nn.Buffer(torch.zeros(2), persistent=False)
        self.is_learning = nn.Buffer(torch.ones(2), persistent=False)
        self.lower_entropy_targets(0.0)

    def lower_entropy_targets(self, drop: float) -> None:
        """Set the targets `drop` below their settings, for each dimension."""
        settings, sizes = self.settings, self.policies.sizes
        self.target_entropy[0].fill_(sizes.action * (settings.agent_entropy - drop))
        self.target_entropy[1].fill_(
            (sizes.sampled - sizes.action) * (settings.adversary_entropy - drop)
        )

    def compute_model_based(
        self, dynamics: GameDynamics, state: Tensor, fixed_attack: Tensor, noise: RolloutNoise
    ) -> tuple[Tensor, Tensor]:
        """For rollouts on the plausible dynamics from `state` [seeds, games, batch, obs].

        A fixed corner replaces only the first attack. So the critic learns every corner's value,
        and that value assumes the worst attacks afterwards.
        """
        discount, critics = self.settings.discount, self.critics
        later_attack = fixed_attack * self.policies.sizes.attack_per_episode
        _, actions, rewards, survivals = trajectory = dynamics.unroll(
            self.policies.bind(),
            critics.bind_first_twin(),
            state,
            fixed_attack,
            later_attack,
            noise,
        )
        entropy, bonus = self._compute_entropy_bonus(actions)
        bonuses = bonus.chunk(len(actions), 2)
        final_values = critics.compute_values(critics.target, actions[-1].features)
        # An action's bonus is earned with the step that leads to it, as in SAC's backup.
        soft_rewards = [
            torch.addcmul(reward, survival.detach(), next_bonus, value=discount)
            for reward, survival, next_bonus in zip(rewards, survivals, bonuses[1:], strict=True)
        ]
        soft_returns = compute_returns(soft_rewards, survivals, final_values.mean(2), discount)
        with torch.no_grad():
            returns = compute_returns(rewards, survivals, final_values.amin(2), discount)
        return self._combine_losses(
            value=bonuses[0] + soft_returns[0],
            entropy=entropy[:, :, : state.shape[2]],
            features=torch.cat([joint.features.detach() for joint in actions[:-1]], 2),
            returns=torch.cat(returns, 2),
            weights=trajectory.compute_reach_probability()[:, :, :-1].flatten(2),
        )

    def compute_model_free(self, batch: Transitions, noise: Tensor) -> tuple[Tensor, Tensor]:
        """SAC on real transitions [seeds, games, batch, ...]: H = 0, with one-step targets."""
        policies, critics = self.policies.bind(), self.critics
        fixed_attack = batch.attack * self.policies.sizes.attack_per_episode
        with torch.no_grad():
            next_joint = policies.act(batch.next_observation, fixed_attack, noise[1])
            next_value = critics.compute_values(critics.target, next_joint.features).amin(2)
            next_value += self._compute_entropy_bonus([next_joint])[1]
            returns = batch.reward + self.settings.discount * ~batch.terminated * next_value
        joint = policies.act(batch.observation, fixed_attack, noise[0])
        entropy, bonus = self._compute_entropy_bonus([joint])
        value = bonus + critics.compute_values(critics.network.weights, joint.features).amin(2)
        observation = self.policies.standardize(batch.observation)
        features = torch.cat([observation, batch.action, batch.attack], -1)
        return self._combine_losses(value, entropy, features, returns, torch.ones_like(returns))

    def _compute_entropy_bonus(self, actions: list[JointAction]) -> tuple[Tensor, Tensor]:
        """Entropies [seeds, games, rows, 2] and bonuses [seeds, games, rows] of all `actions`."""
        entropies = []
        for samples in zip(*(joint.samples for joint in actions), strict=True):  # by player
            pre_tanh, log_std = (torch.cat(parts, 2) for parts in zip(*samples, strict=True))
            entropies.append(estimate_entropy(pre_tanh, log_std).sum(-1))
        entropy = pad(torch.stack(entropies, -1), (0, 2 - len(entropies)))
        signed_temperature = self.player_sign * self.log_temperature.detach().exp()
        return entropy, (entropy * signed_temperature[:, :, None]).sum(-1)

    def _combine_losses(
        self, value: Tensor, entropy: Tensor, features: Tensor, returns: Tensor, weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        weights = weights / weights.sum(-1, keepdim=True)
        value, entropy = value.mean(-1), entropy.detach().mean(2)
        policy_loss = -value / self.critics.std[..., 0]
        critic_loss = (weights * self.critics.compute_squared_error(features, returns)).sum(-1)
        # Where a player doesn't learn, its entropy can't respond, so its temperature stays fixed.
        excess = (entropy - self.target_entropy) * (self.player_sign.abs() * self.is_learning)
        temperature_loss = (self.log_temperature * excess).sum(-1)
        with torch.no_grad():
            mean = (weights * returns).sum(-1)
            variance = (weights * (returns - mean[..., None]).square()).sum(-1)
            statistics = torch.stack(
                Statistics(critic_loss, value, mean, variance, entropy[..., 0])
            )
        return (policy_loss + critic_loss + temperature_loss).sum(), statistics
