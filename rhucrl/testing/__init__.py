"""Contract tests that users can run on their own models, adversaries and attackers."""
