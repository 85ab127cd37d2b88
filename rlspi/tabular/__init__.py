"""Exact robust dynamic programming, for MDPs whose nominal transitions are known."""
