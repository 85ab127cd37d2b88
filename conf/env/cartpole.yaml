# @package _global_
defaults:
  - override /adversary: parameter
  - override /algorithm: rlspi
  - _self_

env:
  name: cartpole
  id: CartPole-v1

episodes: 60

linear:
  low: [-2.4, -3.0, -0.21, -3.0]
  high: [2.4, 3.0, 0.21, 3.0]
  grid_points: 3
  ridge: 1.0e-5
  first_round_episodes: 6
  round_episodes: 6
  steps_per_round: 40
  value_cap: 2.0  # a cap of 1 would clip the differences between good states
  selection_episodes: 20  # a policy that drifts off the track does so from few starts

audit:
  scoring_steps: 50000

adversaries:
  physics: {parameters: [force_mag, length]}
  parameter:
    ranges: {force_mag: [2.0, 150.0], length: [0.1, 2.0], action_noise: [0.0, 0.4]}
