"""Choosing a model by its settings."""

from rhucrl.models.base import Model
from rhucrl.plugins import resolve_class
from rhucrl.settings.model import BUILT_IN_MODELS, ModelSettings


def resolve_model_class(settings: ModelSettings) -> type[Model]:
    return resolve_class(settings.name, Model, BUILT_IN_MODELS, "model")  # type: ignore[type-abstract]
