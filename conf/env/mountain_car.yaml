# @package _global_
defaults:
  - override /adversary: parameter
  - override /algorithm: rlspi
  - _self_

env:
  name: mountain_car
  id: MountainCarContinuous-v0

episodes: 35

linear:
  grid_points: 12
  width: 0.7
  normalize: true
  ridge: 1.0e-7  # normalised features are small
  first_round_episodes: 20
  exploration: 0.3
  exploration_hold: 20  # actions that change at every step never climb the hill

audit:
  scoring_steps: 50000

adversaries:
  physics: {parameters: [power]}
  parameter:
    ranges: {power: [0.0004, 0.0015]}
