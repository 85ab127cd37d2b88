"""The adapter from environments to `rlspi`."""
