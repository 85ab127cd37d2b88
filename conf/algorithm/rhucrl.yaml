# @package _global_
# An optimistic agent, and a deployed adversary from a pessimistic game.
algorithm:
  name: rhucrl
