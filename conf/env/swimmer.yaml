# @package _global_
defaults:
  - /tuning/locomotion
  - override /adversary: force
  - _self_

env:
  name: swimmer
  id: Swimmer-v5
  known_termination: true

adversaries:
  force: {strength: 5.0, bodies: [torso]}
  physics: {parameters: [mass, actuator_gain]}
  parameter:
    ranges: {mass: [0.5, 1.5], actuator_gain: [0.5, 1.5]}
