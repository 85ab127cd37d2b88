"""Drawing the update's batches. All of its randomness is drawn here, outside the captured step."""

from collections.abc import Iterator

import torch
from torch import Tensor

from rhucrl.algorithms.deep.losses import GameLoss
from rhucrl.algorithms.deep.trajectories import GameDynamics, RolloutNoise, sample_rollout_noise
from rhucrl.data import Transitions
from rhucrl.nn.graph import GraphStep
from rhucrl.nn.rows import take_rows
from rhucrl.settings.algorithm import AlgorithmSettings
from rhucrl.streams import Streams

CANDIDATE_COUNT, CANDIDATE_STARTS = 32, 16  # for an attack that is fixed for an episode
OVERSHOOT = 1.5  # candidates are drawn from a wider box and clamped, so many lie at its ends
SHARPNESS = 1.5  # a candidate that is worse by one standard deviation is e^1.5 times as likely
MIN_REACH_PROBABILITY = 0.2  # of a state that an update may start from
CHUNK_STEPS = 20  # of a model episode that one captured graph plays


class BatchSampler:
    """`extra_starts` [seeds, n, obs] are first observations of episodes, besides the data's."""

    def __init__(
        self,
        loss: GameLoss,
        dynamics: GameDynamics | None,
        algorithm: AlgorithmSettings,
        extra_starts: Tensor,
    ) -> None:
        self.settings, self.policies, self.critics = loss.settings, loss.policies, loss.critics
        self.dynamics, self.algorithm, self.extra_starts = dynamics, algorithm, extra_starts
        self.reset_graphs()

    def reset_graphs(self) -> None:
        self._explore, self._evaluate = GraphStep(self._unroll), GraphStep(self._unroll)

    def sample_batches(
        self, data: Transitions, count: int, streams: Streams
    ) -> Iterator[tuple[Tensor, ...]]:
        """Real transitions and their noise; or start states, fixed attacks and rollout noise."""
        size, sizes = self.settings.batch_size, self.policies.sizes
        if self.dynamics is None:
            allowed = find_worst_episodes(data, self.algorithm.worst_fraction)
            rows = streams.choice(allowed, count, self.policies.game_count, size)
            noise = streams.normal(count, 2, 1, size, sizes.sampled).movedim(0, 2)
            return zip(*(field.unbind(1) for field in data.take(rows)), noise, strict=True)
        state, fixed_attack = self._sample_model_states(data, count * size, streams)
        noises = sample_rollout_noise(sizes, streams, self.settings.rollout_steps, size, count)
        return zip(state.split(size, 2), fixed_attack.split(size, 2), *noises, strict=True)

    def find_starts(self, data: Transitions) -> tuple[Tensor, Tensor]:
        """Observations [seeds, n, obs], and which of them are first ones of episodes."""
        is_extra = torch.ones_like(self.extra_starts[..., 0], dtype=torch.bool)
        is_start = torch.cat([is_extra, data.compute_start_mask()], 1)
        return torch.cat([self.extra_starts, data.observation], 1), is_start

    def sample_starts(self, data: Transitions, count: int, streams: Streams) -> Tensor:
        """[seeds, count, obs]: first observations of episodes."""
        observations, is_start = self.find_starts(data)
        return take_rows(observations, streams.choice(is_start, count))

    def sample_origins(self, data: Transitions, count: int, streams: Streams) -> Tensor:
        """[seeds, count, obs]: a mix of episodes' first states, uniform ones and real ones."""
        parts = [self.sample_starts(data, int(self.settings.initial_share * count), streams)]
        if self.dynamics is not None:
            uniform_count = min(
                int(self.settings.scattered_share * count), count - parts[0].shape[1]
            )
            uniform = self.dynamics.world_model.sample_uniform_observations(uniform_count, streams)
            parts.append(self.dynamics.history.start(uniform))
        real_count = count - sum(part.shape[1] for part in parts)
        parts.append(take_rows(data.observation, streams.choice(data.valid, real_count)))
        return torch.cat(parts, 1)

    def sample_episode_attacks(
        self, data: Transitions | None, count: int, streams: Streams
    ) -> Tensor:
        """[seeds, games, count, attack] for as many episodes; uniform without `data`.

        Where the adversary moves at every step, `corner_share` of them are corners that replace
        it, and the rest are zeros.
        """
        sizes = self.policies.sizes
        if sizes.attack_per_episode and self.algorithm.opponent == "learned" and data is not None:
            return self._sample_harmful_attacks(data, count, streams)
        drawn = 2 * streams.uniform(self.policies.game_count, count, sizes.attack) - 1
        if sizes.attack_per_episode:
            return drawn
        return drawn.sign() * (drawn[..., :1].abs() < self.settings.corner_share)

    def estimate_game_values(
        self, data: Transitions, episode_count: int, horizon: int, streams: Streams
    ) -> Tensor:
        """Each game's J [seeds, games]: the mean undiscounted return of deterministic play."""
        state = self.policies.expand_to_games(self.sample_starts(data, episode_count, streams))
        attack = self.sample_episode_attacks(data, episode_count, streams)
        attack = attack * self.policies.sizes.attack_per_episode  # corners are not the adversary
        total, alive = torch.zeros_like(state[..., 0]), torch.ones_like(state[..., 0])
        for step in range(0, horizon, CHUNK_STEPS):
            noise = sample_rollout_noise(self.policies.sizes, streams, CHUNK_STEPS, episode_count)
            noise.policies.zero_()
            states, reach, rewards = self._evaluate(state, attack, *noise)
            total += alive * (rewards * reach[:, :, :-1])[:, :, : horizon - step].sum(2)
            state, alive = states[:, :, -1], alive * reach[:, :, -1]
        return total.mean(-1)

    def _sample_model_states(
        self, data: Transitions, count: int, streams: Streams
    ) -> tuple[Tensor, Tensor]:
        """States [seeds, games, count, obs] that each game reaches, and their fixed attacks."""
        rollout_count, sizes = self.settings.imagined_rollouts, self.policies.sizes
        state = self.policies.expand_to_games(self.sample_origins(data, rollout_count, streams))
        attack = self.sample_episode_attacks(data, rollout_count, streams)
        noise = sample_rollout_noise(sizes, streams, self.settings.imagined_steps, rollout_count)
        states, reach, _ = self._explore(state, attack, *noise)
        is_reached = (reach.flatten(2) > MIN_REACH_PROBABILITY).unbind(1)
        rows = torch.stack([streams.choice(mask, count) for mask in is_reached], 1)[..., None]
        state = states.flatten(2, 3).take_along_dim(rows, 2)
        if sizes.attack_per_episode:
            return state, attack.take_along_dim(rows % rollout_count, 2)
        return state, self.sample_episode_attacks(data, count, streams)

    @torch.no_grad()
    def _unroll(self, state: Tensor, attack: Tensor, *noise: Tensor) -> tuple[Tensor, ...]:
        """States, their reach probabilities, and rewards: [seeds, games, steps, n, ...]."""
        assert self.dynamics is not None
        players = self.policies.bind(), self.critics.bind_first_twin()
        trajectory = self.dynamics.unroll(*players, state, attack, attack, RolloutNoise(*noise))
        states, rewards = torch.stack(trajectory.states, 2), torch.stack(trajectory.rewards, 2)
        return states, trajectory.compute_reach_probability(), rewards

    @torch.no_grad()
    def _sample_harmful_attacks(self, data: Transitions, count: int, streams: Streams) -> Tensor:
        """Attacks drawn from a soft minimum of each game's critic over stratified candidates.

        The worst value is often at either end of a range, and gradient descent would find only one.
        """
        policies, critics = self.policies, self.critics
        ranks = streams.uniform(CANDIDATE_COUNT, policies.sizes.attack).argsort(1)
        candidates = (OVERSHOOT * ((2 * ranks + 1) / CANDIDATE_COUNT - 1)).clamp(-1, 1)
        candidates = policies.expand_to_games(candidates)
        starts = policies.expand_to_games(self.sample_starts(data, CANDIDATE_STARTS, streams))
        joint = policies.bind().act(
            starts.repeat(1, 1, CANDIDATE_COUNT, 1),
            candidates.repeat_interleave(CANDIDATE_STARTS, 2),
            starts.new_zeros(1, policies.sizes.sampled),
        )
        values = critics.compute_values(critics.target, joint.features).mean(2)
        values = values.unflatten(2, (CANDIDATE_COUNT, -1)).mean(-1)
        harm = (values.mean(-1, keepdim=True) - values) / (values.std(-1, keepdim=True) + 1e-30)
        gumbel = -(-streams.uniform(1, count, CANDIDATE_COUNT).log()).log()
        chosen = (SHARPNESS * harm[:, :, None] + gumbel).argmax(-1)
        return candidates.take_along_dim(chosen[..., None], 2)


def find_worst_episodes(data: Transitions, fraction: float) -> Tensor:
    """[seeds, n]: the rows of the worst of every 1 / `fraction` consecutive episodes.

    Over all data, the worst episodes would be the earliest, whatever their attack.
    """
    if fraction == 1:
        return torch.ones_like(data.valid)
    episode = data.compute_start_mask().cumsum(1) - 1
    returns = torch.zeros_like(data.reward).scatter_add(1, episode, data.reward).gather(1, episode)
    group = (episode * fraction).long()
    lowest = torch.full_like(returns, torch.inf).scatter_reduce(1, group, returns, "amin")
    return returns == lowest.gather(1, group)
