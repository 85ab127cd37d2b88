"""Unpickling through an allowlist: arrays, spaces, and Stable-Baselines3's own classes."""

import collections
import importlib
import pickle
import re
from typing import IO, Any

import numpy as np
import torch
from gymnasium import spaces

from rhucrl.policies.errors import UntrustedContentError


class _Discarded:
    """Replaces objects that a policy never uses, such as a space's random generator."""

    def __init__(self, *arguments: Any) -> None: ...

    def __setstate__(self, state: Any) -> None: ...


def _create_scalar(dtype: Any, content: bytes) -> Any:
    return np.frombuffer(content, dtype)[0]


def _create_array(content: bytes, dtype: Any, shape: Any, order: Any, axes: Any = None) -> Any:
    flat = np.frombuffer(content, dtype)
    return flat.reshape(shape).transpose(axes) if axes else flat.reshape(shape, order=order)


# NumPy's own constructors accept raw bytes as object pointers. `np.frombuffer` does not.
_ALLOWED_OBJECTS: dict[str, Any] = {
    r"numpy\._?core\.multiarray\._reconstruct": lambda *_: np.empty(0),
    r"numpy\._?core\.multiarray\.scalar": _create_scalar,
    r"numpy\._?core\.numeric\._frombuffer": _create_array,
    r"numpy\.dtype": np.dtype,
    r"numpy\.(ndarray|random\..+)": _Discarded,
    r"collections\.OrderedDict": collections.OrderedDict,
    r"collections\.deque": collections.deque,
    **{
        rf"gym(nasium)?\.spaces\.\w+\.{name}": getattr(spaces, name)
        for name in ("Box", "Dict", "Discrete", "MultiBinary", "MultiDiscrete")
    },
}
_ALLOWED_CLASSES = re.compile(
    r"stable_baselines3\.common\.(running_mean_std\.RunningMeanStd"
    r"|vec_env\.vec_normalize\.VecNormalize|sb2_compat\.rmsprop_tf_like\.RMSpropTFLike)"
)
# Modules from which any subclass of `nn.Module` or `Optimizer` is allowed.
_NETWORK_MODULES = re.compile(
    r"(stable_baselines3|sb3_contrib)(\.[a-z]\w*)+\.(policies|torch_layers)"
    r"|torch\.nn\.modules\.(activation|linear)|torch\.optim\.[a-z]+"
)


class AllowlistUnpickler(pickle.Unpickler):
    """Raises `UntrustedContentError` for any other global, before its module is imported."""

    def __init__(self, file: IO[bytes], description: object) -> None:
        super().__init__(file)
        self._description = description

    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}"
        for pattern, replacement in _ALLOWED_OBJECTS.items():
            if re.fullmatch(pattern, path):
                return replacement
        if _ALLOWED_CLASSES.fullmatch(path):
            return getattr(importlib.import_module(module), name)
        if _NETWORK_MODULES.fullmatch(module):
            found = getattr(importlib.import_module(module), name, None)
            if isinstance(found, type) and issubclass(
                found, torch.nn.Module | torch.optim.Optimizer
            ):
                return found
        if module.startswith("cloudpickle") and name == "_make_skeleton_class":
            return self._refuse_embedded_class
        if path == "builtins.type":  # the metaclass of an embedded class precedes its name
            return _Discarded
        raise UntrustedContentError(self._description, path)

    def _refuse_embedded_class(self, metaclass: Any, name: str, *arguments: Any) -> None:
        """cloudpickle embeds the code of a class that the training script defined."""
        raise UntrustedContentError(self._description, f"the class {name}")
