# @package _global_
# Each player has a critic of its own, and they learn in turns.
defaults:
  - /tuning/model_free

algorithm:
  name: rarl
  games: [real, real]
  phase_episodes: 1
  shared_adversary: true
