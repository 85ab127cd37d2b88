# @package _global_
defaults:
  - override /adversary: force
  - _self_

env:
  name: inverted_pendulum
  id: InvertedPendulum-v5
  known_termination: true

episodes: 20

adversaries:
  force: {strength: 5.0, bodies: [pole]}
  physics: {parameters: [mass_pole, mass_cart]}
  parameter:
    ranges: {mass_pole: [0.5, 1.5], mass_cart: [0.5, 1.5]}
