# @package _global_
# Soft actor-critic, which never meets an adversary.
defaults:
  - /tuning/model_free

algorithm:
  name: sac
  games: [real]
  opponent: none
