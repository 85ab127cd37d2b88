"""Many instances of a task, stepped together."""
