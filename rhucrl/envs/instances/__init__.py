"""Constructing, inspecting and reusing the instances of one environment."""
