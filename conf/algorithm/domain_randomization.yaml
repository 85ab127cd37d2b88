# @package _global_
# SAC against an attack that is drawn anew for each episode.
defaults:
  - /tuning/model_free

algorithm:
  name: domain_randomization
  games: [real]
  opponent: random
