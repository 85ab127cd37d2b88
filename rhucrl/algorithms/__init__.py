"""The learning algorithms. None of them opens an environment."""
