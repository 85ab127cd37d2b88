"""Learned dynamics: probabilistic regressors, their calibration, and the world model."""

from rhucrl.models.base import Model, Prediction

__all__ = ["Model", "Prediction"]
