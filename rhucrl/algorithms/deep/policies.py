"""The policies of all games: one agent, and an adversary and an η for each game."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rhucrl.algorithms.deep.history import History
from rhucrl.nn.mlp import MLP, Function
from rhucrl.nn.scaler import Scaler
from rhucrl.settings.algorithm import AlgorithmSettings
from rhucrl.settings.learner import LearnerSettings
from rhucrl.streams import Streams

FEATURE_LIMIT = 10.0  # in standard deviations, for a constant column that starts to vary
# In standard deviations of values. A smaller advantage of a corner is within the critic's error.
CORNER_MARGIN = 0.1
NORMAL_ENTROPY = math.log(2 * math.pi * math.e) / 2


@dataclass(frozen=True)
class Sizes:
    observation: int
    action: int
    attack: int
    attack_per_episode: bool  # then no network chooses the attack step by step
    history: int

    @property
    def state(self) -> int:
        return self.observation + self.history

    @property
    def features(self) -> int:
        return self.state + self.action + self.attack

    @property
    def sampled(self) -> int:
        """How many numbers the stochastic policies choose at each step."""
        return self.action + (0 if self.attack_per_episode else self.attack)


class GaussianSample(NamedTuple):
    pre_tanh: Tensor
    log_std: Tensor


class JointAction(NamedTuple):
    """Each tensor is [seeds, games, n, ...]."""

    action: Tensor
    attack: Tensor
    features: Tensor  # the standardised state, the action and the attack: input of critics and η
    samples: list[GaussianSample]  # of the agent and, if it has a network, the adversary


class BoundPolicies(NamedTuple):
    # Of state, fixed attack and standard noise. A fixed attack, unless 0, replaces the adversary's.
    # Given a critic too, the adversary plays a corner of its box wherever that has a lower value:
    # gradient descent alone would stay in a local minimum.
    act: Callable[..., JointAction]
    eta: Function  # of a joint action's features


def standardize(observation: Tensor, mean: Tensor, divisor: Tensor) -> Tensor:
    """Of the columns that `mean` has."""
    if observation.shape[-1] > mean.shape[-1]:
        observation = observation[..., : mean.shape[-1]]
    # Unlike clamp, hardtanh has a gradient of one kernel.
    return functional.hardtanh((observation - mean) / divisor, -FEATURE_LIMIT, FEATURE_LIMIT)


def scale_gradient(weights: Tensor, factor: Tensor) -> Tensor:
    """The same values, whose gradient is multiplied by `factor`.

    This is how one backward pass serves all players: 1 ascends a game's value, -1 descends it, and
    0 leaves the weights out of it while gradients still pass through the network's inputs.
    """
    return torch.lerp(weights.detach(), weights, factor)


def override_attack(attack: Tensor, fixed_attack: Tensor) -> Tensor:
    """`fixed_attack` where it is nonzero, and `attack` elsewhere."""
    return fixed_attack.where(fixed_attack != 0, attack)


def estimate_entropy(pre_tanh: Tensor, log_std: Tensor) -> Tensor:
    """A one-sample estimate of each dimension's entropy, for tanh of a Gaussian."""
    log_slope = 2 * (math.log(2) - pre_tanh - functional.softplus(-2 * pre_tanh))
    return NORMAL_ENTROPY + log_std + log_slope


class GamePolicies(nn.Module):
    """`beta` is each game's signed confidence scale.

    With an `agent_count` of 1, that agent plays all games and learns in the first. Otherwise each
    game has its own.
    """

    def __init__(
        self,
        settings: LearnerSettings,
        algorithm: AlgorithmSettings,
        sizes: Sizes,
        history: History,
        streams: Streams,
        agent_count: int = 1,
    ) -> None:
        super().__init__()
        self._perturb = history.perturb_state if history.perturb else None
        # Consecutive rows meet consecutive members of the population, from `first_member` on.
        self.population, self.first_member = algorithm.population, 0
        scales = {"optimistic": settings.optimism, "pessimistic": -settings.pessimism}
        betas = [scales.get(game, 0.0) for game in algorithm.games]
        self.sizes, self.game_count = sizes, len(betas)
        adversary_count = 1 if algorithm.shared_adversary else self.game_count

        def build_network(inputs: int, hidden: list[int], outputs: int, copies: int) -> MLP:
            return MLP([inputs, *hidden, outputs], copies, streams, settings.activation)

        self.scaler = Scaler(len(streams.generators), sizes.state)
        self.agent = build_network(
            sizes.state, settings.agent_hidden, 2 * sizes.action, agent_count
        )
        self.adversary = self.eta = None
        hidden = settings.adversary_hidden
        if sizes.sampled > sizes.action:
            inputs = sizes.state + sizes.action
            self.adversary = build_network(
                inputs, hidden, 2 * sizes.attack, adversary_count * algorithm.population
            )
        if any(betas):
            self.eta = build_network(sizes.features, hidden, sizes.observation, self.game_count)

        def create_constant(values: Tensor) -> Tensor:
            return nn.Buffer(values, persistent=False)

        self.beta = create_constant(torch.tensor(betas).view(-1, 1, 1))
        # [games, 1]: the sign with which each player follows the gradient of each game's value.
        self.agent_sign = create_constant(
            (torch.arange(self.game_count)[:, None] < agent_count).float()
        )
        learns_in = torch.arange(self.game_count)[:, None] >= self.game_count - adversary_count
        self.adversary_sign = create_constant(-learns_in.float())
        # Multiplied by an attack's signs, these give the corners that compete with the attack.
        flips = [[1.0] * sizes.attack, [-1.0] * sizes.attack]
        flips += [[1.0, -1.0], [-1.0, 1.0]] if sizes.attack == 2 else []
        self.corner_flips = create_constant(torch.tensor(flips)[:, None])

    def get_networks(self) -> dict[str, MLP]:
        networks = {"agent": self.agent, "adversary": self.adversary, "eta": self.eta}
        return {name: network for name, network in networks.items() if network is not None}

    def expand_to_games(self, rows: Tensor) -> Tensor:
        """[seeds, n, size] -> [seeds, games, n, size]."""
        return rows[:, None].expand(-1, self.game_count, -1, -1)

    def standardize(self, state: Tensor) -> Tensor:
        return standardize(state, self.scaler.mean[:, None], self.scaler.divisor[:, None])

    def bind(self) -> BoundPolicies:
        """The current policies, wired so that ascending a game's value improves each of them.

        The adversary and η get detached inputs. By Danskin's theorem an inner optimum's reaction
        has no first-order effect, so its gradient would only lead the agent to their errors.
        """
        weights = self.agent.weights
        agent = self.agent.bind(
            scale_gradient(weights, self.agent_sign)
            if weights.shape[1] < self.game_count
            else weights
        )
        adversary = self.adversary and self.adversary.bind(
            scale_gradient(self.adversary.weights, self.adversary_sign)
        )
        if adversary is not None and self.population > 1:
            adversary = partial(self._call_population, adversary)
        eta = self.eta and self.eta.bind(scale_gradient(self.eta.weights, self.beta.sign()[..., 0]))
        action_size = self.sizes.action

        def respond(state: Tensor, attack: Tensor, noise: Tensor) -> tuple[GaussianSample, Tensor]:
            """The agent's sample on the sensors' `attack`, and the true state with its action."""
            assert self._perturb is not None
            sample = _sample_gaussian(agent(self.standardize(self._perturb(state, attack))), noise)
            return sample, torch.cat([self.standardize(state), sample.pre_tanh.tanh()], -1)

        def choose_worst_attack(
            critic: Function, state: Tensor, features: Tensor, attack: Tensor
        ) -> Tensor:
            own = attack[:, :, None]
            candidates = torch.cat([own, own.detach().sign() * self.corner_flips], 2)
            with torch.no_grad():
                rows, repeats = candidates.flatten(2, 3), (1, 1, candidates.shape[2], 1)
                if self._perturb is None:
                    features = features.repeat(repeats)
                else:
                    _, features = respond(state.repeat(repeats), rows, state.new_zeros(()))
                values = critic(torch.cat([features, rows], -1)).unflatten(2, candidates.shape[2:4])
                values[:, :, 0] -= CORNER_MARGIN
            return candidates.take_along_dim(values.min(2, keepdim=True).indices, 2)[:, :, 0]

        # The annotation is quoted because torch.compile can't evaluate it.
        def act(
            state: Tensor, fixed_attack: Tensor, noise: Tensor, critic: "Function | None" = None
        ) -> JointAction:
            standardized, agent_noise = self.standardize(state), noise[..., :action_size]
            samples, attack = [_sample_gaussian(agent(standardized), agent_noise)], fixed_attack
            action = samples[0].pre_tanh.tanh()
            features = torch.cat([standardized, action], -1)
            if adversary is not None:
                samples.append(
                    _sample_gaussian(adversary(features.detach()), noise[..., action_size:])
                )
                attack = samples[1].pre_tanh.tanh()
                if critic is not None:
                    attack = choose_worst_attack(critic, state, features, attack)
                attack = override_attack(attack, fixed_attack)
            if self._perturb is not None:  # the agent acts again, on what its sensors then show
                samples[0], features = respond(state, attack, agent_noise)
                action = features[..., -action_size:]
            return JointAction(action, attack, torch.cat([features, attack], -1), samples)

        def compute_eta(features: Tensor) -> Tensor:
            if eta is None:
                return torch.zeros_like(features[..., : self.sizes.observation])
            # η belongs at its bounds, and softsign, unlike tanh, still has a gradient there.
            return functional.softsign(4 * eta(features.detach()))

        return BoundPolicies(act, compute_eta)

    def _call_population(self, members: Function, features: Tensor) -> Tensor:
        outputs = members(features.expand(-1, self.population, -1, -1))
        rows = torch.arange(features.shape[2], device=features.device) + self.first_member
        return outputs.take_along_dim(rows.view(1, 1, -1, 1) % self.population, 1)


def _sample_gaussian(output: Tensor, noise: Tensor) -> GaussianSample:
    mean, log_std = output.chunk(2, -1)
    log_std = functional.hardtanh(log_std, -10, 2)
    return GaussianSample(torch.addcmul(mean, log_std.exp(), noise), log_std)
