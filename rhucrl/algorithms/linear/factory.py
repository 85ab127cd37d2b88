"""From settings to the components of the `rlspi` library."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym

import rlspi
from rhucrl.errors import InputError
from rhucrl.settings.linear import LinearSettings
from rlspi.linear.evaluation import check_size

MAX_GRID_DIMENSIONS = 4  # of `features=auto`
MAX_GRID_POINTS = 12  # when they follow from `feature_count`
SET_CLASSES: dict[str, type[rlspi.SampledSet]] = {
    "action_mixing": rlspi.ActionMixing,
    "action_effect": rlspi.ActionEffect,
    "displacement": rlspi.Displacement,
    "sphere": rlspi.SampledSphere,
}


def build_features(
    settings: LinearSettings, space: gym.Space[Any], group_size: int, action_count: int
) -> rlspi.Features:
    """Over the states of a `StateEncoder`, for `group_size` seeds that are updated at once."""
    size, name = gym.spaces.flatdim(space), _select_feature_type(settings, space)
    box = [-1.0] * size, [1.0] * size
    default_points = min(max(round(settings.feature_count ** (1 / size)), 2), MAX_GRID_POINTS)
    points = settings.grid_points or default_points
    builders: dict[str, Callable[[], rlspi.Features]] = {
        "tabular": lambda: rlspi.Tabular(size),
        "rbf": lambda: rlspi.RBFGrid(*box, points, settings.width, settings.normalize),
        "polynomial": lambda: rlspi.Polynomial(*box, settings.degree),
        "fourier": lambda: rlspi.RandomFourier(*box, settings.feature_count),
    }
    try:
        features = builders[name]()
        check_size(group_size, features.size, action_count)
    except ValueError as error:
        size_settings = {
            "rbf": f" with linear.grid_points={points}",
            "polynomial": f" with linear.degree={settings.degree}",
            "fourier": f" with linear.feature_count={settings.feature_count}",
        }
        raise InputError(f"linear.features={name}{size_settings.get(name, '')}: {error}") from None
    return features


def build_uncertainty(settings: LinearSettings, features: rlspi.Features) -> rlspi.SampledSet:
    set_class = SET_CLASSES[settings.uncertainty]
    uncertainty = set_class() if settings.radius is None else set_class(settings.radius)
    if uncertainty.moves_states and isinstance(features, rlspi.Tabular):
        raise InputError(
            f"linear.uncertainty={settings.uncertainty} moves states, which needs continuous "
            "observations: use action_mixing or sphere"
        )
    return uncertainty


def _select_feature_type(settings: LinearSettings, space: gym.Space[Any]) -> str:
    discrete = isinstance(space, gym.spaces.Discrete)
    if settings.features == "tabular" and not discrete:
        raise InputError(f"linear.features=tabular needs Discrete observations, not {space}")
    if settings.features != "auto":
        return settings.features
    if discrete:
        return "tabular"
    return "rbf" if gym.spaces.flatdim(space) <= MAX_GRID_DIMENSIONS else "fourier"
