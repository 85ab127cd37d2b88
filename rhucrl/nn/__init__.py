"""Networks and their training, with a leading seed axis."""
