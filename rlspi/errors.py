"""The errors that callers can distinguish. All bad input raises `ValueError`."""

from torch import Tensor


class DivergenceError(ValueError):
    """The weights of some members of a batch exceed the range that the rewards allow.

    `diverged` is true for those members. The others were updated as usual, and
    `residual` is what the call would have returned.
    """

    def __init__(self, cause: str, diverged: Tensor, residual: Tensor) -> None:
        super().__init__(cause, diverged, residual)
        self.cause, self.diverged, self.residual = cause, diverged, residual

    def __str__(self) -> str:
        members = f" (members {self.diverged.nonzero().tolist()})" if self.diverged.dim() else ""
        return self.cause + members


class ConvergenceError(ValueError):
    """An iteration did not reach its tolerance."""


class BoundDoesNotApplyError(ValueError):
    """An assumption of the theorem fails, so it gives no bound."""
