"""Making a fixed-shape step fast: by compiling it, and by replaying its kernels."""

import gc
import os
import shutil
from collections.abc import Callable

import torch
from torch import Tensor

from rhucrl.nn.tape import record_tape

WARM_UP_CALLS = 3  # let the optimiser and the compiler allocate before the capture


def can_compile() -> bool:
    """torch.compile raises at its first call where it finds no C++ compiler."""
    return shutil.which(os.environ.get("CXX", "g++")) is not None


class GraphStep[Result]:
    """Calls `step`, which changes state in place and reads nothing back to the host.

    After a few calls with the same shapes, each replays a CUDA graph or a CPU tape, and overwrites
    the last result. A tape can't record the kernels of a step that `is_compiled`.
    """

    def __init__(self, step: Callable[..., Result], is_compiled: bool = False) -> None:
        self._step, self._can_record = step, not is_compiled
        self._call_count = 0
        self._inputs: list[Tensor] = []
        self._replay: Callable[[], object] | None = None

    def __call__(self, *inputs: Tensor) -> Result:
        # The warm-up uses these too: other strides would make the compiler start again in capture.
        if [tensor.shape for tensor in inputs] != [tensor.shape for tensor in self._inputs]:
            self._inputs = [tensor.clone() for tensor in inputs]
            self._call_count, self._replay = 0, None
        torch._foreach_copy_(self._inputs, inputs)
        self._call_count += 1
        if self._replay:
            self._replay()
        elif inputs[0].is_cuda:
            with torch.cuda.device(inputs[0].device):
                self._warm_up() if self._call_count <= WARM_UP_CALLS else self._capture()
        elif self._can_record and self._call_count <= 2:
            # The first call may allocate state, so its tape is dropped. It is recorded all the
            # same, since some gradients round differently then, and a resumed run must not.
            self._result, replay = record_tape(lambda: self._step(*self._inputs))
            self._replay = replay if self._call_count == 2 else None
        else:
            self._result = self._step(*self._inputs)
        return self._result

    def _warm_up(self) -> None:
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            self._result = self._step(*self._inputs)
        torch.cuda.current_stream().wait_stream(side)

    def _capture(self) -> None:
        gc.collect()  # freeing an older graph in mid-capture would invalidate this one
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
            self._result = self._step(*self._inputs)
        self._replay = graph.replay
        graph.replay()
