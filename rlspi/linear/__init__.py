"""Robust policy evaluation and iteration from samples, with linear features."""
