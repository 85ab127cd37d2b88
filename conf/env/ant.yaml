# @package _global_
defaults:
  - /tuning/locomotion
  - override /adversary: force
  - _self_

env:
  name: ant
  id: Ant-v5
  threads: 2
  known_termination: true
  kwargs:
    # Contact observations would show the adversary's force, and many are constant.
    include_cfrc_ext_in_observation: false

adversaries:
  force: {strength: 0.5, bodies: [torso]}
  physics: {parameters: [mass, friction]}
  parameter:
    ranges: {mass: [0.5, 1.5], friction: [0.5, 1.5]}
