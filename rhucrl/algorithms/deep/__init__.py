"""RH-UCRL and its baselines: one learner, whose variants are data."""
