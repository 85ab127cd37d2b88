"""Typed, validated settings. Only the standard library is imported, so errors come quickly."""
