# @package _global_
# Domain randomisation that learns from the worst fraction of its episodes.
defaults:
  - /tuning/model_free

algorithm:
  name: epopt
  games: [real]
  opponent: random
  worst_fraction: 0.25
