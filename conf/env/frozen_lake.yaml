# @package _global_
defaults:
  - override /adversary: parameter
  - override /algorithm: rlspi
  - _self_

env:
  name: frozen_lake
  id: FrozenLake-v1

episodes: 400

linear:
  radius: 0.05  # paths are long, and one wrong action can end an episode
  ridge: 1.0e-8  # states near the goal are seldom visited
  first_round_episodes: 100
  round_episodes: 100
  steps_per_round: 100
  exploration: 0.3
  selection_episodes: 0  # one-hot features make no round worse, and the returns are noisy

adversaries:
  physics: {parameters: [success_rate]}
  parameter:
    ranges: {success_rate: [0.2, 0.6], action_noise: [0.0, 0.3]}
