# @package _global_
# The adversary's action replaces the agent's with probability `strength`.
adversary:
  name: probabilistic_action
  strength: 0.1
