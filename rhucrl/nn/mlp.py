"""Many small networks, evaluated as one."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from rhucrl.streams import Streams

Function = Callable[[Tensor], Tensor]
ACTIVATIONS: dict[str, Function] = {
    "silu": functional.silu,
    "hardswish": functional.hardswish,  # as smooth, and four times as fast on a CPU
    "relu": torch.relu_,
}


class MLP(nn.Module):
    """`copies` independent perceptrons for each seed.

    All weights are one tensor, [seeds, copies, size]. Freezing, averaging, clipping or saving a
    network is then a single operation, and none of them mixes seeds.
    """

    def __init__(
        self,
        widths: Sequence[int],
        copies: int,
        streams: Streams,
        activation: str = "silu",
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.shapes = list(pairwise(widths))
        self.activation = ACTIVATIONS[activation]
        self.layer_norm = layer_norm
        self.precision = torch.float32  # of the arithmetic; weights and results stay as they are
        layers = [
            (2 * streams.uniform(copies, (inputs + 1) * outputs) - 1) / inputs**0.5
            for inputs, outputs in self.shapes
        ]
        self.weights = nn.Parameter(torch.cat(layers, -1))

    def layers(self, weights: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Views of each layer's matrices [networks, in, out] and biases [networks, 1, out]."""
        sizes = [size for inputs, outputs in self.shapes for size in (inputs * outputs, outputs)]
        parts = weights.flatten(0, -2).split(sizes, -1)
        return [
            (matrix.unflatten(-1, shape), bias[:, None])
            for matrix, bias, shape in zip(parts[::2], parts[1::2], self.shapes, strict=True)
        ]

    @torch.no_grad()
    def rescale_input_layer(self, weights: Tensor, gain: Tensor, shift: Tensor) -> None:
        """Change `weights` to give for x what they gave for gain · x + shift.

        `gain` and `shift` [seeds, 1, k] apply to the first k inputs.
        """
        matrix, bias = (part.unflatten(0, (len(gain), -1)) for part in self.layers(weights)[0])
        rows = matrix[:, :, : gain.shape[-1]]
        bias += shift[:, None] @ rows
        rows *= gain[..., None]

    @torch.no_grad()
    def rescale_output_layer(self, weights: Tensor, gain: Tensor, shift: Tensor) -> None:
        """Change `weights` to give gain · y + shift in place of y; both are [seeds, copies, 1]."""
        matrix, bias = self.layers(weights)[-1]
        matrix *= gain.view(-1, 1, 1)
        bias.mul_(gain.view(-1, 1, 1)).add_(shift.view(-1, 1, 1))

    def bind(self, weights: Tensor) -> Function:
        """The map [*networks, n, in] -> [*networks, n, out] for `weights` [*networks, size]."""
        *hidden, (last_matrix, last_bias) = self.layers(weights.to(self.precision))

        def apply_by_row(x: Tensor) -> Tensor:
            for matrix, bias in hidden:
                x = torch.baddbmm(bias, x, matrix)
                x = self.activation(functional.layer_norm(x, x.shape[-1:]))
            if x.requires_grad:  # the transposed product would give a transposed gradient
                return torch.baddbmm(last_bias, x, last_matrix)
            return torch.baddbmm(last_bias.mT, last_matrix.mT, x.mT).mT

        def apply_by_column(x: Tensor) -> Tensor:
            """BLAS and broadcasts are faster along the batch than along a few features."""
            x = x.mT
            for matrix, bias in hidden:
                x = self.activation(torch.baddbmm(bias.mT, matrix.mT, x))
            return torch.baddbmm(last_bias.mT, last_matrix.mT, x).mT

        def network(inputs: Tensor) -> Tensor:
            apply = apply_by_row if self.layer_norm else apply_by_column
            outputs = apply(inputs.to(self.precision).flatten(0, -3)).to(inputs.dtype)
            return torch.unflatten(outputs, 0, inputs.shape[:-2])

        return network


def set_precision(module: nn.Module, precision: torch.dtype) -> None:
    for network in module.modules():
        if isinstance(network, MLP):
            network.precision = precision


def get_fastest_precision(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it natively. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if native else torch.float32
