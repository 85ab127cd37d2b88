"""A batch of robust MDPs, and their Bellman operators."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from rlspi import checks
from rlspi.tabular import arguments, readers
from rlspi.tabular.blocks import RowBlock, build_blocks, iterate_rows
from rlspi.tabular.rows import Rows
from rlspi.tabular.s_rectangular import RadiusAllocator, SRectangularL1Ball
from rlspi.tabular.sets import Nominal, RowSet
from rlspi.tabular.tables import Table, TableLike, assemble_tensor, convert_table

MAX_EXPLICIT_ENTRIES = 2**20  # up to this size of [S, A, S], spheres build their worst rows


class Backup(NamedTuple):
    """One application of the Bellman operator."""

    values: Tensor  # [..., S]
    policy: Tensor  # [..., S] integers; for an s-rectangular set, probabilities [..., S, A]
    action_values: Tensor  # [..., S, A]


class MatrixRows(NamedTuple):
    """R rows of a transition matrix."""

    pairs: Tensor  # [R]: state · A + action
    successors: Tensor  # [..., R, W]
    probabilities: Tensor  # [..., R, W]


class RobustMDP:
    """`transitions` [..., S, A, S] and `rewards` [..., S, A], with a set around every row.

    A step earns rewards(s, a) + transition_rewards(s, a, s′), either of which may be None. Both
    arrays over successors may be sparse. `terminal_states` (indices, or a mask [S]) have value 0,
    and `action_mask` [S, A] is true for the available actions; the other rows are ignored.

    Leading axes broadcast with those of the set. All arithmetic is in float64, on the device of
    `transitions`.
    """

    def __init__(
        self,
        transitions: TableLike,
        rewards: Tensor | None,
        discount: float,
        uncertainty: RowSet,
        *,
        transition_rewards: TableLike | None = None,
        terminal_states: Sequence[int] | Tensor | None = None,
        action_mask: Tensor | None = None,
    ) -> None:
        if not isinstance(uncertainty, RowSet):
            raise ValueError(f"a known MDP takes a set such as L1Ball, not {uncertainty!r}")
        if rewards is None and transition_rewards is None:
            raise ValueError("pass rewards, transition_rewards or both")
        self.discount = float(checks.require_fraction("discount", discount))
        self.uncertainty = uncertainty
        nominal = convert_table("transitions", transitions)
        self.state_count, self.action_count = nominal.state_count, nominal.action_count
        self.device, self._is_dense = nominal.keys.device, nominal.is_dense
        self.terminal_mask = arguments.convert_terminal_states(terminal_states, nominal)
        self.action_mask = arguments.convert_action_mask(action_mask, self.terminal_mask, nominal)
        self.rewards = arguments.convert_rewards(rewards, self.action_mask)
        self._radius = uncertainty.get_radius(self.state_count, self.action_count).to(self.device)

        tables, active = dict(uncertainty.tables), self.action_mask.flatten()
        self.has_transition_rewards = transition_rewards is not None
        if self.has_transition_rewards:
            name = "transition_rewards"
            tables[name] = convert_table(name, transition_rewards)
            checks.require_finite(name, tables[name].values)
        self.batch_shape = arguments.compute_batch_shape(
            nominal, self.rewards, self._radius, tables
        )
        arguments.check_distributions(nominal, active)
        uncertainty.check_transitions(nominal, active)
        self.reward_range = self._compute_reward_range(tables.get("transition_rewards"))
        self._row_set = Nominal() if uncertainty.is_nominal else uncertainty
        self._blocks = build_blocks(nominal, tables, active, uncertainty)

    @classmethod
    def from_table(cls, table: Any, discount: float, uncertainty: RowSet) -> Self:
        """From Gymnasium's `env.unwrapped.P`. Terminations lead to one additional, last state."""
        return cls(discount=discount, uncertainty=uncertainty, **readers.read_table(table))

    @classmethod
    def from_csv(
        cls,
        path: str | os.PathLike[str],
        discount: float,
        uncertainty: RowSet,
        *,
        encoding: str = "utf-8-sig",
    ) -> Self:
        """From CRAAM's columns idstatefrom, idaction, idstateto, probability and reward.

        A state has the actions that are listed for it, and is terminal if there are none.
        """
        allow_gaps = isinstance(uncertainty, RowSet) and (
            uncertainty.is_nominal or not uncertainty.reaches_all_states
        )
        contents = readers.read_csv(path, encoding, allow_gaps)
        return cls(discount=discount, uncertainty=uncertainty, **contents)

    @property
    def transitions(self) -> Tensor:
        """The nominal rows [..., S, A, S], in the form of `worst_transitions`."""
        return self._assemble(self._list_nominal_rows(self._blocks))

    @property
    def has_explicit_rows(self) -> bool:
        """Whether the worst rows are about as cheap to build as their expectations."""
        spreads = self._row_set.spreads_mass and self._row_set.reaches_all_states
        small = self.state_count**2 * self.action_count <= MAX_EXPLICIT_ENTRIES
        return not spreads or small or all(block.successors is None for block in self._blocks)

    def action_values(self, values: Tensor) -> Tensor:
        """Q(s, a) = r(s, a) + min over P of Σ P(s′) (r(s, a, s′) + discount · V(s′)).

        From [..., S] to [..., S, A]. It is −∞ for masked actions, and 0 in terminal states.
        """
        return self.compute_backup(values).action_values

    def bellman(self, values: Tensor) -> Tensor:
        """T(V) = max over π of T_π(V). The policy's operator T_π is `under(policy).bellman`."""
        return self.compute_backup(values).values

    def compute_backup(self, values: Tensor) -> Backup:
        outcomes = self._discount_values(values)
        radius, policy = self._allocate_radius(self._blocks, outcomes)
        worst = self._compute_worst_expectations(self._blocks, outcomes, radius)
        action_values = (self.rewards + worst).where(self._defined_pairs, -torch.inf)
        best, best_action = action_values.max(-1)
        if policy is None and isinstance(self.uncertainty, SRectangularL1Ball):  # at radius 0
            policy = torch.nn.functional.one_hot(best_action, self.action_count).double()
        return Backup(best, best_action if policy is None else policy, action_values)

    def worst_transitions(self, values: Tensor) -> Tensor:
        """[..., S, A, S]: the rows that attain the minimum, and 0 for the ignored rows.

        The result is a COO tensor unless the MDP was given as a dense array.
        """
        if not self.has_explicit_rows:
            entry_count = self.batch_shape.numel() * self.state_count**2 * self.action_count
            checks.require_memory("a sphere's worst rows", entry_count, "set support_only=True")
        outcomes = self._discount_values(values)
        radius, _ = self._allocate_radius(self._blocks, outcomes)
        return self._assemble(list(self._iterate_worst_rows(self._blocks, outcomes, radius)))

    def under(self, policy: Tensor) -> "RobustChain":
        """The chain of `policy`: actions [..., S], or probabilities [..., S, A]."""
        probabilities = arguments.convert_policy(policy, self.action_mask)
        used = (probabilities > 0).reshape(-1, self.state_count * self.action_count).any(0)
        blocks = [block.select(used[block.pairs].nonzero()[:, 0]) for block in self._blocks]
        return RobustChain(self, probabilities, [block for block in blocks if len(block.pairs)])

    def zeros(self) -> Tensor:
        """Initial values [..., S]."""
        return self.rewards.new_zeros(*self.batch_shape, self.state_count)

    @cached_property
    def _defined_pairs(self) -> Tensor:
        return self.action_mask | self.terminal_mask[:, None]

    def _discount_values(self, values: Tensor, batch_shape: Sequence[int] = ()) -> Tensor:
        """discount · V, expanded to the full batch."""
        values = torch.as_tensor(values, dtype=torch.float64, device=self.device)
        arguments.check_state_axis("values", values, self.state_count)
        batch_shape = checks.broadcast_batch_shapes(
            mdp=self.batch_shape, policy=batch_shape, values=values.shape[:-1]
        )
        return (self.discount * values).masked_fill(self.terminal_mask, 0).expand(*batch_shape, -1)

    def _allocate_radius(
        self, blocks: list[RowBlock], outcomes: Tensor, policy: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Each row's radius [..., S · A or 1], and the policy if the set is s-rectangular."""
        if not isinstance(self.uncertainty, SRectangularL1Ball):
            return self._radius, None
        if self.uncertainty.is_nominal:
            return self._radius[..., :1], None
        slices = self._iterate_rows(blocks, outcomes, self._radius[..., :1])
        allocator = RadiusAllocator(slices, self.rewards.expand(*outcomes.shape, -1), self._radius)
        if policy is None:
            radius, policy = allocator.solve_game()
            return radius.flatten(-2), policy
        return allocator.respond_to(policy).flatten(-2), policy

    def _iterate_rows(
        self, blocks: list[RowBlock], outcomes: Tensor, radius: Tensor, explicit: bool = False
    ) -> Iterator[Rows]:
        return iterate_rows(blocks, outcomes, radius, self._row_set, explicit)

    def _compute_worst_expectations(
        self, blocks: list[RowBlock], outcomes: Tensor, radius: Tensor
    ) -> Tensor:
        """[..., S, A], with 0 for the rows that are not in `blocks`."""
        worst = outcomes.new_zeros(*outcomes.shape[:-1], self.state_count * self.action_count)
        for rows in self._iterate_rows(blocks, outcomes, radius):
            worst[..., rows.pairs] = self._row_set.compute_worst_expectation(rows)
        return worst.view(*outcomes.shape, self.action_count)

    def _iterate_worst_rows(
        self, blocks: list[RowBlock], outcomes: Tensor, radius: Tensor
    ) -> Iterator[MatrixRows]:
        for rows in self._iterate_rows(blocks, outcomes, radius, explicit=True):
            worst = self._row_set.compute_worst_rows(rows)
            worst = worst.expand(*outcomes.shape[:-1], *worst.shape[-2:])
            yield MatrixRows(rows.pairs, rows.successors.expand_as(worst), worst)

    def _list_nominal_rows(self, blocks: list[RowBlock]) -> list[MatrixRows]:
        zeros = self.rewards.new_zeros(self.state_count)
        return [
            MatrixRows(rows.pairs, rows.successors.expand_as(rows.nominal), rows.nominal)
            for rows in iterate_rows(blocks, zeros, zeros[:1], Nominal(), explicit=True)
        ]

    def _assemble(self, parts: list[MatrixRows]) -> Tensor:
        keys = [self.state_count * part.pairs[:, None] + part.successors for part in parts]
        return assemble_tensor(
            torch.cat([each.flatten(-2) for each in keys], dim=-1),
            torch.cat([part.probabilities.flatten(-2) for part in parts], dim=-1),
            (self.state_count, self.action_count, self.state_count),
            self._is_dense,
        )

    def _compute_reward_range(self, transition_rewards: Table | None) -> tuple[Tensor, Tensor]:
        """Bounds [...] on the reward of a step, where a terminal state counts as reward 0."""
        low, high = self.rewards[..., self._defined_pairs].aminmax(dim=-1)
        if transition_rewards is not None and len(transition_rewards.keys):
            least, most = transition_rewards.values.aminmax(dim=-1)
            return low + least.to(low).clamp(max=0), high + most.to(high).clamp(min=0)
        return low, high


@dataclass(frozen=True)
class RobustChain:
    """A robust MDP under a fixed policy. It holds only the rows that the policy uses."""

    mdp: RobustMDP
    policy: Tensor  # [..., S, A], probabilities
    blocks: list[RowBlock]

    @cached_property
    def rewards(self) -> Tensor:
        """r_π [..., S], without the transition rewards."""
        return (self.policy * self.mdp.rewards).sum(-1)

    def bellman(self, values: Tensor) -> Tensor:
        """T_π(V), from [..., S] to [..., S]."""
        return self.rewards + self.compute_worst_expectation(values)

    def compute_worst_expectation(self, values: Tensor) -> Tensor:
        """T_π(V) − r_π."""
        worst = self.mdp._compute_worst_expectations(self.blocks, *self._prepare(values))
        return (self.policy * worst).sum(-1)

    def list_worst_rows(self, values: Tensor) -> list[MatrixRows]:
        """The rows that attain the minimum, times their actions' probabilities."""
        rows = self.mdp._iterate_worst_rows(self.blocks, *self._prepare(values))
        return [self._weight_rows(part) for part in rows]

    def list_nominal_rows(self) -> list[MatrixRows]:
        """The nominal rows, times their actions' probabilities."""
        return [self._weight_rows(part) for part in self.mdp._list_nominal_rows(self.blocks)]

    def sum_rows(self, parts: list[MatrixRows]) -> Tensor:
        """The dense matrix [..., S, S] of the rows of either method above."""
        size, batch_shape = self.mdp.state_count, parts[0].probabilities.shape[:-2]
        checks.require_memory("a dense [S, S]", batch_shape.numel() * size**2, "use fewer states")
        matrix = self.policy.new_zeros(*batch_shape, size * size)
        for pairs, successors, probabilities in parts:
            keys = pairs[:, None] // self.mdp.action_count * size + successors
            matrix.scatter_add_(-1, keys.flatten(-2), probabilities.flatten(-2))
        return matrix.view(*batch_shape, size, size)

    def _prepare(self, values: Tensor) -> tuple[Tensor, Tensor]:
        outcomes = self.mdp._discount_values(values, self.policy.shape[:-2])
        return outcomes, self.mdp._allocate_radius(self.blocks, outcomes, self.policy)[0]

    def _weight_rows(self, part: MatrixRows) -> MatrixRows:
        weighted = part.probabilities * self.policy.flatten(-2)[..., part.pairs, None]
        return MatrixRows(part.pairs, part.successors.expand_as(weighted), weighted)
