"""Gradient descent that keeps seeds apart."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from rhucrl.nn.graph import GraphStep
from rhucrl.nn.rows import take_rows

MAX_GRADIENT_NORM = 1.0


class BatchedAdamW:
    """Adam on named weights [seeds, copies, size], with each network's gradient clipped alone.

    Learning rates are tensors, so that a captured step follows changes to them.
    """

    def __init__(
        self, weights: Mapping[str, Tensor], learning_rate: float, weight_decay: float = 0.0
    ) -> None:
        self.weights = dict(weights)
        device = next(iter(weights.values())).device
        self.rates = {name: torch.tensor(learning_rate, device=device) for name in weights}
        groups = [{"params": [weights[name]], "lr": rate} for name, rate in self.rates.items()]
        self._adam = torch.optim.AdamW(
            groups,
            betas=(0.9, 0.99),
            weight_decay=weight_decay,
            fused=True,
            capturable=device.type == "cuda",
        )

    @property
    def started(self) -> bool:
        return bool(self._adam.state)

    def step(self, loss: Tensor) -> None:
        weights = list(self.weights.values())
        for tensor, gradient in zip(weights, torch.autograd.grad(loss, weights), strict=True):
            excess = gradient.norm(dim=-1, keepdim=True).clamp(min=MAX_GRADIENT_NORM)
            tensor.grad = gradient.contiguous().mul_(MAX_GRADIENT_NORM / excess)
        self._adam.step()

    def reset_moments(self) -> None:
        for moments in self._adam.state.values():
            for tensor in moments.values():
                tensor.zero_()

    def state_dict(self) -> dict[str, Any]:
        """The moments alone, by the weights' names: the rest depends on the device."""
        names = list(self.weights)
        return {names[index]: own for index, own in self._adam.state_dict()["state"].items()}

    def load_state_dict(self, moments: Mapping[str, Any]) -> None:
        state = {list(self.weights).index(name): own for name, own in moments.items()}
        self._adam.load_state_dict({**self._adam.state_dict(), "state": state})
        for name, group in zip(self.rates, self._adam.param_groups, strict=True):
            group["lr"] = self.rates[name]  # loading replaced it by a copy


class Regression:
    """Fits `weights` to batches of rows, with a fresh optimiser and one cycle of learning rate."""

    def __init__(
        self,
        weights: Tensor,
        loss: Callable[[Tensor], Tensor],
        learning_rate: float,
        weight_decay: float = 0.0,
    ) -> None:
        self._optimizer = BatchedAdamW({"weights": weights}, learning_rate, weight_decay)
        self._loss = loss
        self._peak_rate = learning_rate
        self._step = GraphStep(self._take_step)

    def fit(self, table: Tensor, batches: Tensor) -> None:
        """`batches` [steps, seeds, copies, batch] index the rows of `table` [seeds, n, ...]."""
        self._optimizer.reset_moments()
        for step, rows in enumerate(batches):
            done = (step + 0.5) / len(batches)
            cycle = min(10 * done, 1) * (1 + math.cos(math.pi * done)) / 2
            self._optimizer.rates["weights"].fill_(self._peak_rate * cycle)
            self._step(take_rows(table, rows))

    @torch.enable_grad()
    def _take_step(self, rows: Tensor) -> Tensor:
        loss = self._loss(rows)
        self._optimizer.step(loss)
        return loss.detach()
