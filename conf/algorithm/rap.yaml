# @package _global_
# One game on real transitions, against a population of adversaries that take turns.
defaults:
  - /tuning/model_free

algorithm:
  name: rap
  games: [real]
  population: 5
