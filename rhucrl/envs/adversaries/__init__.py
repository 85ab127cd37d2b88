"""What an attack does: the base class, the built-in adversaries and their Gymnasium wrappers."""
