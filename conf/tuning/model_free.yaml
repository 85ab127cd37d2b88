# @package _global_
# Soft actor-critic's usual constants, for all algorithms that learn from real transitions alone.
learner:
  discount: 0.99
  updates_per_step: 1.0
  batch_size: 256
  learning_rate: 1e-3
  polyak: 0.005
  averaging: 1.0
  agent_hidden: [256, 256]
  critic_hidden: [256, 256]
  activation: relu
  critic_layer_norm: false
  agent_entropy: -1.0
  fine_tune_share: 0.0
  corner_share: 0.0
  random_episodes: 1
  mixed_precision: true
