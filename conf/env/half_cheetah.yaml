# @package _global_
defaults:
  - /tuning/locomotion
  - override /adversary: force
  - _self_

env:
  name: half_cheetah
  id: HalfCheetah-v5
  known_termination: true

adversaries:
  force: {strength: 5.0, bodies: [torso, bfoot, ffoot]}
  physics: {parameters: [mass, friction]}
  parameter:
    ranges: {mass: [0.5, 1.5], friction: [0.5, 1.5]}
