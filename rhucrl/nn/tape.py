"""The CPU's counterpart of a CUDA graph: a step's kernels, recorded once and then replayed.

A step of small networks spends most of its time in Python modules, autograd, views and allocation.
A replay calls only the kernels, on preallocated tensors, and gives the same bits.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tag, Tensor, UntypedStorage
from torch._ops import OpOverload
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

type Kernel = Callable[[], object]

HOST_READS = {Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__, Tensor.data_ptr}
HOST_READ_TAGS = {Tag.data_dependent_output, Tag.dynamic_output_shape}
# Operators whose result does not depend on the values of any tensor in the step.
FACTORIES = {
    *("scalar_tensor", "lift_fresh", "arange", "zeros", "ones", "full"),
    *("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"),
}
# These would convert a Python number to a tensor at every call, which takes longer than the
# arithmetic. It is converted once, unless to 16 bits, where that would round it.
BINARY_OPERATORS = {"add", "sub", "mul", "div", "lt", "le", "gt", "ge", "eq", "ne"}
# For these and the binary operators, the function in `torch` parses the same arguments faster.
DIRECT_OPERATORS = {"bmm", "baddbmm", "addcmul", "cat", "stack", "clamp", "where", "neg", "exp"}


def record_tape[Result](step: Callable[[], Result]) -> tuple[Result, Kernel | None]:
    """Call `step`. Returns its result, and a function that repeats it and overwrites that result.

    The function is None if `step` reads values into Python, which a replay would not repeat.
    """
    with _KernelRecorder() as recorder, _HostReadDetector() as detector:
        result = step()
    kernels = recorder.kernels
    if recorder.has_host_read or detector.has_host_read:
        return result, None

    @torch.inference_mode()
    def replay() -> None:
        for kernel in kernels:
            kernel()

    return tree_map_only(Tensor, recorder.export_tensor, result), replay


class _HostReadDetector(TorchFunctionMode):
    has_host_read = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.has_host_read |= func in HOST_READS
        return func(*args, **(kwargs or {}))


class _KernelRecorder(TorchDispatchMode):
    """Each allocation of the step gets a buffer, which is reused once that allocation is freed."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.kernels: list[Kernel] = []
        self.has_host_read = False
        self._buffers: dict[int, UntypedStorage] = {}  # by the id of the step's own storage
        self._free_buffers: dict[int, list[UntypedStorage]] = defaultdict(list)  # by size

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        result = func(*args, **kwargs)
        if name not in FACTORIES and (func.is_view or Tag.inplace_view in func.tags):
            return result
        self.has_host_read |= _is_host_read(func, args)
        inputs = {
            id(tensor.untyped_storage()) for tensor in _list_tensors([*args, *kwargs.values()])
        }
        outputs = [
            tensor for tensor in _list_tensors(result) if id(tensor.untyped_storage()) not in inputs
        ]
        if name in FACTORIES:
            self.kernels.append(partial(self._allocate(result).copy_, result.clone()))
        elif outputs:
            buffers = list(map(self._allocate, outputs))
            self.kernels.append(_bind_kernel(func, self._map(args), self._map(kwargs), buffers))
        elif func._schema.is_mutable:
            self.kernels.append(partial(func._op, *self._map(args), **self._map(kwargs)))
        return result

    def export_tensor(self, tensor: Tensor) -> Tensor:
        """The tensor that a replay writes in place of `tensor`, with its values."""
        storage = tensor.untyped_storage()
        self._buffers.get(id(storage), storage).copy_(storage)
        return self._map(tensor)  # type: ignore[no-any-return]

    def _allocate(self, tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        free_buffers = self._free_buffers[storage.nbytes()]
        buffer = free_buffers.pop() if free_buffers else UntypedStorage(storage.nbytes())
        buffers, key = self._buffers, id(storage)
        buffers[key] = buffer
        weakref.finalize(storage, lambda: free_buffers.append(buffers.pop(key)))
        return self._map(tensor)  # type: ignore[no-any-return]

    def _map(self, value: Any) -> Any:
        """`value`, with each tensor replaced by the same view of its buffer."""
        if isinstance(value, Tensor):
            storage = value.untyped_storage()
            geometry = value.storage_offset(), value.shape, value.stride()
            return value.new_empty(0).set_(self._buffers.get(id(storage), storage), *geometry)
        if isinstance(value, dict):
            return {key: self._map(item) for key, item in value.items()}
        return list(map(self._map, value)) if isinstance(value, list | tuple) else value


def _list_tensors(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _list_tensors(item)]
    return [value] if isinstance(value, Tensor) else []


def _is_host_read(operator: OpOverload, args: tuple[Any, ...]) -> bool:
    if operator is torch.ops.aten.index.Tensor:  # only a mask makes its shape depend on values
        return any(index.dtype.itemsize == 1 for index in _list_tensors(args[1]))
    return not HOST_READ_TAGS.isdisjoint(operator.tags)


def _bind_kernel(
    operator: OpOverload, args: list[Any], kwargs: dict[str, Any], outputs: list[Tensor]
) -> Kernel:
    name = operator.overloadpacket.__name__
    is_binary = name in BINARY_OPERATORS and len(args) == 2 and outputs[0].itemsize != 2
    if is_binary and not isinstance(args[1], Tensor):
        args[1] = torch.tensor(args[1], dtype=torch.result_type(*args))
    if is_binary or name in DIRECT_OPERATORS:
        return partial(getattr(torch, name), *args, **kwargs, out=outputs[0])
    out_variant, out_names = _find_out_variant(operator)
    if out_variant and len(out_names) == len(outputs):
        return partial(
            out_variant._op, *args, **kwargs, **dict(zip(out_names, outputs, strict=True))
        )

    def call_and_copy() -> None:
        for output, value in zip(outputs, _list_tensors(operator(*args, **kwargs)), strict=True):
            output.copy_(value)

    return call_and_copy


@cache
def _find_out_variant(operator: OpOverload) -> tuple[OpOverload | None, list[str]]:
    """The overload that writes to given tensors, and the names of those arguments."""
    expected = [(each.name, str(each.type)) for each in operator._schema.arguments]
    for name in operator.overloadpacket.overloads():
        overload = getattr(operator.overloadpacket, name)
        arguments = overload._schema.arguments
        inputs = [(each.name, str(each.type)) for each in arguments if not each.is_out]
        if inputs == expected and len(arguments) > len(inputs):
            return overload, [each.name for each in arguments if each.is_out]
    return None, []
