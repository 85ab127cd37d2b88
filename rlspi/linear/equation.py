"""The projected equation Φw = Π T̃(Φw) over all samples so far, as A w + b + C(w) = 0."""

from typing import NamedTuple

import torch
from torch import Tensor

from rlspi import checks
from rlspi.linear.chunk import Chunk
from rlspi.linear.statistics import Statistics, apply_blocks, apply_slope, compute_squared_norm
from rlspi.linear.traces import compute_discounted_sums, sum_grouped_products

RIDGE_BIAS = 3e-3  # of the default ridge, relative to the values, along a feature of average size
ORTHOGONAL_RIDGE_BIAS = 1e-10  # the same for one-hot features, which need no regularisation


class Prior(NamedTuple):
    """The constant action values towards which the ridge shrinks."""

    value: Tensor  # [...]
    weights: Tensor  # [..., F, A]


class ProjectedEquation:
    """Earlier chunks enter through their statistics, and the latest one sample by sample.

    That needs no matrix A for the latest chunk, and lets the greedy action and the worst case at
    each of its samples follow the weights. Everything is a sum over samples, not a mean.
    """

    def __init__(
        self,
        earlier: Statistics,
        chunk: Chunk,
        discount: float,
        trace_decay: Tensor,
        ridge: float | None,
        prior: Prior,
    ) -> None:
        self.earlier, self.chunk, self.discount, self.prior = earlier, chunk, discount, prior
        self.count = (earlier.count + chunk.transitions.valid.sum(-1)).clamp(min=1)
        self._trace_decays = None  # [..., n]: discount · λ, and 0 at the start of an episode
        if trace_decay.any():
            self._trace_decays = self._find_continuations() * discount * trace_decay[..., None]
        self._gram = earlier.gram + chunk.gram if earlier.gram.dim() else chunk.gram
        total_ridge = self._compute_default_ridge() if ridge is None else ridge * self.count
        self._ridge = total_ridge[..., None, None]
        self._inverse, self.singular = _invert_blocks(self._gram, self._ridge[..., None])

    def compute_direction(self, weights: Tensor) -> Tensor:
        """A w + b + C(w) [..., F, A], including the ridge's term."""
        chunk = self.chunk
        values, worst = chunk.compute_next_values(chunk.compute_next_action_values(weights))
        direction = self._ridge * (self.prior.weights - weights)
        if self.earlier.slope.dim():
            direction = direction + self.earlier.compute_direction(weights)
        if chunk.uncertainty.uses_value_std:
            std = self._compute_next_value_std(weights, values)
            shared = chunk.uncertainty.compute_shared_support(std)[..., None]
            worst = worst + shared
            direction = direction + shared[..., None] * self.earlier.mass
        return direction + self._compute_chunk_direction(weights, worst)

    def project(self, direction: Tensor) -> Tensor:
        """B⁻¹ · direction: the weights of Π T̃(Φw) − Φw."""
        return apply_blocks(self._inverse, direction)

    def compute_system_matrix(self, weights: Tensor) -> Tensor:
        """ridge · I − A, [..., F · A, F · A], for the actions and worst cases of `weights`."""
        slope = (self.earlier.slope + self._compute_slope(weights)).flatten(-3, -2)
        return self._ridge * torch.eye(slope.shape[-1]).to(slope) - slope

    def compute_norm(self, weights: Tensor) -> Tensor:
        """‖Φw‖_d [...], with d the distribution of the samples."""
        return (compute_squared_norm(self._gram, weights) / self.count).clamp(min=0).sqrt()

    def accumulate_chunk(self, weights: Tensor) -> None:
        """Add the chunk to the statistics, for the actions and worst cases of `weights`."""
        chunk, earlier = self.chunk, self.earlier
        next_action_values = chunk.compute_next_action_values(weights)
        _, worst = chunk.compute_next_values(next_action_values)
        slope, decays = self._compute_slope(weights), self._cut_traces(weights)[0]
        offset = self._compute_chunk_direction(weights, worst) - apply_slope(slope, weights)
        if chunk.uncertainty.uses_value_std:
            actions = chunk.select_next_actions(next_action_values)[..., 0, :, :]
            actions = actions * chunk.continues[..., None, :]
            features = chunk.next_features[..., 0, :, :]
            earlier.add(
                mass=self._sum_traces(self.discount * chunk.continues, decays),
                next_mean=(actions @ features).mT,
                next_gram=sum_grouped_products(features, actions, features),
            )
        count = chunk.transitions.valid.sum(-1)
        earlier.add(count=count, gram=chunk.gram, slope=slope, offset=offset)
        last_sample = torch.zeros_like(chunk.continues)
        last_sample[..., -1] = chunk.continues[..., -1]
        earlier.trace = self._sum_traces(last_sample, decays).contiguous()
        earlier.last_state = chunk.transitions.next_states[..., -1:, :].clone()

    def _compute_default_ridge(self) -> Tensor:
        """Relative to B's diagonal, so that the number and the scale of features don't matter."""
        diagonal = self._gram.diagonal(dim1=-2, dim2=-1)
        orthogonal = self._gram.count_nonzero((-3, -2, -1)) == diagonal.count_nonzero((-2, -1))
        scale = diagonal.mean((-2, -1))
        scale = (1 - self.discount) * scale.where(scale > 0, 1)
        return torch.where(orthogonal, ORTHOGONAL_RIDGE_BIAS * scale, RIDGE_BIAS * scale)

    def _compute_chunk_direction(self, weights: Tensor, worst: Tensor) -> Tensor:
        """Σ z_t (r + discount · (V(s′) + σ) − Q(s, a)) over the chunk."""
        chunk = self.chunk
        targets = chunk.transitions.rewards.addcmul(chunk.continues, worst, value=self.discount)
        decays, values = self._cut_traces(weights)
        if values is None:  # with λ = 0, B w is Σ z Q and saves a pass over the samples
            return chunk.blocks.sum_features(targets) - apply_blocks(chunk.gram, weights)
        return self._sum_traces(targets - values, decays)

    def _compute_slope(self, weights: Tensor) -> Tensor:
        """The chunk's part of A, [..., F, A, F · A]."""
        chunk, entry_count = self.chunk, weights.shape[-2:].numel() * weights.numel()
        checks.require_memory("the matrix A", entry_count, "use fewer features or a smaller batch")
        decays, _ = self._cut_traces(weights)
        if decays is None:
            return chunk.compute_one_step_slope(weights, self.discount)
        differences = chunk.compute_difference_features(weights, self.discount)
        sums, initial = compute_discounted_sums(differences, decays)
        slope = sum_grouped_products(chunk.features.mT, chunk.action_mask, sums).transpose(-3, -2)
        return slope + self.earlier.trace[..., None] * initial[..., None, :, :]

    def _sum_traces(self, signal: Tensor, decays: Tensor | None) -> Tensor:
        """Σ z_t · signal_t, from [..., n] to [..., F, A]."""
        if decays is None:
            return self.chunk.blocks.sum_features(signal)
        sums, initial = compute_discounted_sums(signal[..., None], decays)
        return self.chunk.blocks.sum_features(sums[..., 0]) + self.earlier.trace * initial

    def _cut_traces(self, weights: Tensor) -> tuple[Tensor, Tensor] | tuple[None, None]:
        """The decays, with 0 before off-policy actions, and Q(s, a). Both are None if λ = 0."""
        if self._trace_decays is None:
            return None, None
        action_values = self.chunk.compute_action_values(weights)
        decays = self._trace_decays * self.chunk.compute_on_policy_mask(action_values)
        return decays, (action_values * self.chunk.action_mask).sum(-2)

    def _find_continuations(self) -> Tensor:
        """[..., n]: 1 where a sample continues the episode of the one before it, else 0."""
        transitions = self.chunk.transitions
        previous_successors = transitions.next_states.roll(1, dims=-2)
        previous_successors[..., :1, :] = self.earlier.last_state
        continued = self.chunk.continues.roll(1, dims=-1)
        continued[..., 0] = 1  # the stored trace is 0 after a termination
        return continued * (transitions.states == previous_successors).all(-1)

    def _compute_next_value_std(self, weights: Tensor, values: Tensor) -> Tensor:
        """Moments are taken about the prior, so that a reward offset causes no cancellation."""
        values = self.chunk.continues * (values - self.prior.value[..., None])
        total, squares = self.earlier.sum_next_values(weights - self.prior.weights)
        mean = (total + values.sum(-1)) / self.count
        return ((squares + values.square().sum(-1)) / self.count - mean**2).clamp(min=0).sqrt()


def _invert_blocks(gram: Tensor, ridge: Tensor) -> tuple[Tensor, Tensor]:
    """(B + ridge · I)⁻¹, and which members [...] are singular. Their inverses are NaN."""
    identity = torch.eye(gram.shape[-1], dtype=gram.dtype, device=gram.device)
    factor, status = torch.linalg.cholesky_ex(gram.addcmul(ridge, identity))
    singular = (status != 0).any(-1)
    # Unlike cholesky_inverse, this is one batched kernel on a GPU and accepts a failed factor.
    root = torch.linalg.solve_triangular(factor, identity, upper=False)
    return (root.mT @ root).masked_fill_(singular[..., None, None, None], torch.nan), singular
