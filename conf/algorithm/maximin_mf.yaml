# @package _global_
# One game on real transitions.
defaults:
  - /tuning/model_free

algorithm:
  name: maximin_mf
  games: [real]
