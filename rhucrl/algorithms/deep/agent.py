"""The agent as it is deployed."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from rhucrl.algorithms.deep.policies import standardize
from rhucrl.nn.mlp import MLP
from rhucrl.nn.rows import take_rows


class AgentWeights(NamedTuple):
    """Agents' networks and the standardisation of their inputs. Each is [seeds, agents, size]."""

    network: Tensor
    mean: Tensor
    divisor: Tensor

    def take(self, indices: Tensor) -> "AgentWeights":
        """Each seed's agents at `indices` [seeds, n]."""
        return AgentWeights(*(take_rows(part, indices) for part in self))

    def append(self, other: "AgentWeights") -> "AgentWeights":
        return AgentWeights(*(torch.cat(pair, 1) for pair in zip(self, other, strict=True)))


class AgentBatch:
    """All agents of `weights` as one policy: [seeds · agents, n, obs] -> actions in [-1, 1]."""

    def __init__(self, network: MLP, weights: AgentWeights) -> None:
        flat_weights, mean, divisor = (part.flatten(0, 1) for part in weights)
        self._network = network.bind(flat_weights)
        self._mean, self._divisor = mean[:, None], divisor[:, None]

    def create_state(self, num_envs: int) -> Tensor:
        return self._mean.new_zeros(len(self._mean), num_envs, 0)

    def __call__(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        mean, _ = self._network(standardize(observation, self._mean, self._divisor)).chunk(2, -1)
        return mean.tanh(), state


class DeterministicAgent(nn.Module):
    """Raw observations [n, obs] -> actions [n, act] in [-1, 1], for the last agent of one seed."""

    def __init__(self, network: MLP, weights: AgentWeights, seed_index: int) -> None:
        super().__init__()
        flat_weights, mean, divisor = (
            part[seed_index, -1:].to("cpu", copy=True) for part in weights
        )
        self.mean, self.divisor = nn.Buffer(mean), nn.Buffer(divisor)
        self.activation = network.activation
        layers = network.layers(flat_weights)
        self.matrices = nn.ParameterList(_freeze(matrix[0]) for matrix, _ in layers)
        self.biases = nn.ParameterList(_freeze(bias[0]) for _, bias in layers)

    def forward(self, observation: Tensor) -> Tensor:
        x = standardize(observation, self.mean, self.divisor)
        *hidden, (last_matrix, last_bias) = zip(self.matrices, self.biases, strict=True)
        for matrix, bias in hidden:
            x = self.activation(torch.addmm(bias, x, matrix))
        mean, _ = torch.addmm(last_bias, x, last_matrix).chunk(2, -1)
        return mean.tanh()


def _freeze(values: Tensor) -> nn.Parameter:
    return nn.Parameter(values.clone(), requires_grad=False)
