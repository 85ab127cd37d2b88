"""Helpers for tensors whose batch shapes broadcast."""

from typing import Any

from torch import Tensor, nn

from rlspi import checks


def gather_broadcast(source: Tensor, index: Tensor, dim: int) -> Tensor:
    """`gather` along the negative `dim`. All other axes broadcast, without a copy."""
    shapes = {"source": list(source.shape), "index": list(index.shape)}
    shapes["source"][dim] = shapes["index"][dim] = 1
    shape = list(checks.broadcast_batch_shapes(**shapes))
    shape[dim] = -1
    return source.expand(shape).gather(dim, index.expand(shape))


class ResizableModule(nn.Module):
    """A module whose buffers take their shapes from the data, and from a loaded state."""

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name, buffer in list(self.named_buffers(recurse=False)):
            setattr(self, name, buffer.new_empty(state_dict.get(prefix + name, buffer).shape))
        super()._load_from_state_dict(state_dict, prefix, *rest)
