# @package _global_
defaults:
  - /tuning/sparse_pendulum
  - /tuning/pendulum_audit
  - override /model: gp
  - override /adversary: noisy_action
  - _self_

env:
  name: sparse_pendulum
  id: rhucrl/SparsePendulum-v0
  known_reward: true
  known_termination: true

adversaries:
  noisy_action: {strength: 0.1}
