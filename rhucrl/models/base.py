"""What every probabilistic regressor offers."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

from torch import Tensor, nn

from rhucrl.plugins import instantiate
from rhucrl.settings.model import ModelSettings
from rhucrl.streams import Streams


class Prediction(NamedTuple):
    """Each field is [seeds, n, outputs]."""

    mean: Tensor
    epistemic: Tensor  # standard deviation that more data would remove
    aleatoric: Tensor  # standard deviation of the system's own noise


class ModelMemory(NamedTuple):
    """Peak bytes."""

    per_seed: int = 0
    per_row: int = 0  # of a differentiable prediction
    shared: int = 0  # whatever the number of seeds


class Model(nn.Module, ABC):
    """One regressor for each seed, on standardised float32 inputs and targets.

    `fit` changes tensors in place and never their shapes, so a captured update sees the new fit.
    `state_dict` holds all that the next `fit` and `forward` depend on, and its keys are part of
    the checkpoint's format.
    """

    @classmethod
    def from_settings(
        cls, settings: ModelSettings, input_size: int, output_size: int, streams: Streams
    ) -> Self:
        """By default, `cls(input_size, output_size, streams, **model.kwargs)`."""
        return instantiate(cls, "model.kwargs", settings.kwargs, input_size, output_size, streams)

    @classmethod
    def estimate_memory(
        cls, settings: ModelSettings, input_size: int, output_size: int, row_count: int
    ) -> ModelMemory:
        """For `row_count` transitions a seed. Raises InputError if the model can't take them."""
        return ModelMemory()

    @abstractmethod
    def fit(self, inputs: Tensor, targets: Tensor, valid: Tensor, streams: Streams) -> None:
        """Learn from all data so far, in the order of collection.

        inputs [seeds, n, inputs], targets [seeds, n, outputs]; rows where `valid` [seeds, n] is
        false are finite but meaningless.
        """

    @abstractmethod
    def forward(self, inputs: Tensor) -> Prediction:
        """Differentiable in `inputs` [seeds, n, inputs] alone, with no host reads."""

    def metrics(self) -> dict[str, Tensor]:
        """Figures [seeds] about the last fit that are worth logging."""
        return {}

    def theoretical_scale(self) -> Tensor:
        """[seeds, outputs]: the β for which theory puts the truth within mean ± β · epistemic."""
        raise NotImplementedError(f"{type(self).__name__} has no theoretical confidence scale")
