# @package _global_
# The reward lies far from all early data, so imagination may go anywhere in the observation space.
episodes: 20
model:
  margin: 100.0
  # Episodes spent hanging still are so easy to predict that they would shrink σ everywhere.
  calibration: none
  epistemic_noise: 0.0
learner:
  optimism: 0.5
  learning_rate: 8e-3
  scattered_share: 0.4
  agent_entropy: -0.5
