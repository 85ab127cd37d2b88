# @package _global_
defaults:
  - override /adversary: force
  - _self_

env:
  name: reacher
  id: Reacher-v5
  known_termination: true
  known_reward: true

# Episodes have only 50 steps, so it takes more of them.
episodes: 40

adversaries:
  force: {strength: 20.0, bodies: [body0]}
  physics: {parameters: [mass, damping]}
  parameter:
    ranges: {mass: [0.5, 1.5], damping: [0.5, 1.5]}
