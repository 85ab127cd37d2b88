"""A run's directory and its files. No algorithm is imported here."""
