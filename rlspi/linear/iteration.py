"""RLSPI: robust least squares policy iteration."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn

from rlspi import checks
from rlspi.linear.chunk import StateFunction
from rlspi.linear.evaluation import MAX_SOLVES, RLSPE, TOLERANCE
from rlspi.linear.sets import ActionMixing, SampledSet
from rlspi.linear.transitions import TransitionBuffer, Transitions


class RLSPI(nn.Module):
    """Learns the policy π(s) = argmax over a of Q(s, a) with the best worst case.

    `observe` stores transitions, from any policy or from a log; the latest `capacity` are kept.
    `improve` runs RLSPE on them from the current weights, with the greedy policy of each step.

    `on_policy` gives the paper's loop instead: each `improve` evaluates the current policy, from
    the initial weights, on the data since the last call. Greedy data alone leaves B singular.
    The other arguments are those of `RLSPE`, and the default set is `ActionMixing()`.
    """

    def __init__(
        self,
        features: StateFunction,
        actions: int,
        discount: float,
        uncertainty: SampledSet | None = None,
        *,
        trace_decay: checks.Numbers = 0.0,
        ridge: float | None = None,
        value_cap: float | None = 1.0,
        capacity: int = 1_000_000,
        on_policy: bool = False,
        optimistic: bool = False,
    ) -> None:
        super().__init__()
        self.evaluation = RLSPE(
            features,
            actions,
            discount,
            ActionMixing() if uncertainty is None else uncertainty,
            trace_decay=trace_decay,
            ridge=ridge,
            value_cap=value_cap,
            optimistic=optimistic,
        )
        self.memory = TransitionBuffer()
        self.capacity = int(checks.require_positive("capacity", capacity))
        self.on_policy = on_policy

    @property
    def weights(self) -> Tensor:
        """[..., F, A]."""
        return self.evaluation.weights

    def forward(self, states: Tensor) -> Tensor:
        """The greedy actions [..., n] in `states` [..., n, state size]."""
        return self.action_values(states).argmax(-1)

    def action_values(self, states: Tensor) -> Tensor:
        """Q [..., n, A]."""
        return self.evaluation.forward(states)

    def observe(self, transitions: Transitions) -> None:
        self.evaluation.check_transitions(transitions)
        self.memory.append(transitions, self.capacity)

    def improve(self, steps: int) -> Tensor:
        """Take `steps` steps of RLSPE, and return its fixed-point residual [...]."""
        with self._prepare_evaluation() as evaluation:
            return evaluation.step(steps)

    def solve(self, tolerance: float = TOLERANCE, max_solves: int = MAX_SOLVES) -> int:
        """Evaluate each greedy policy by a linear solve until it converges, as classic LSPI does.

        It is the faster way for a fixed log that covers all actions. On poor data it can cycle.
        """
        with self._prepare_evaluation() as evaluation:
            return evaluation.solve(tolerance, max_solves)

    @contextmanager
    def _prepare_evaluation(self) -> Iterator[RLSPE]:
        """Features are far larger than the transitions, and are held only while they are used."""
        evaluation = self.evaluation
        evaluation.observe(self.memory.read())
        if self.on_policy:
            evaluation.policy = _build_greedy_policy(evaluation.features, evaluation.weights)
            evaluation.reset_weights()
            self.memory.clear()
        try:
            yield evaluation
        finally:
            evaluation.clear_samples()


def _build_greedy_policy(features: StateFunction, weights: Tensor) -> StateFunction:
    return lambda states: (features(states).double() @ weights).argmax(-1)
