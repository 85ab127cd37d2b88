# @package _global_
defaults:
  - /tuning/pendulum_audit
  - _self_

env:
  name: pendulum
  id: Pendulum-v1
  known_reward: true
  known_termination: true

episodes: 16

adversaries:
  noisy_action: {strength: 0.3}
