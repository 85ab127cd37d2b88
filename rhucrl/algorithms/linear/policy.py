"""The greedy policy of linear action values, on the CPU."""

from torch import Tensor, nn

from rhucrl.algorithms.linear.spaces import StateEncoder


class GreedyPolicy(nn.Module):
    """Observations [..., n, obs] to the environment's own actions, with weights [..., F, A]."""

    weights: Tensor
    actions: Tensor

    def __init__(
        self, encoder: StateEncoder, features: nn.Module, weights: Tensor, actions: Tensor
    ) -> None:
        super().__init__()
        self.encoder, self.features = encoder, features
        self.register_buffer("weights", weights)
        self.register_buffer("actions", actions)

    def select_index(self, observations: Tensor) -> Tensor:
        """Indices into `actions`, [..., n]."""
        features: Tensor = self.features(self.encoder(observations))
        return (features @ self.weights).argmax(-1)

    def forward(self, observations: Tensor) -> Tensor:
        return self.actions[self.select_index(observations)]
