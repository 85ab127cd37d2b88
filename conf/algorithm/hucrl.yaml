# @package _global_
# An optimistic agent that never meets an adversary.
algorithm:
  name: hucrl
  games: [optimistic]
  opponent: none
