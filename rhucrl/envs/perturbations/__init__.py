"""Reversible changes to one environment instance: forces and physical parameters."""
