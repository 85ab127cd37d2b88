# @package _global_
defaults:
  - /tuning/locomotion
  - override /adversary: force
  - _self_

env:
  name: humanoid
  id: Humanoid-v5
  known_termination: true
  kwargs:
    # Positions and velocities are the whole state. The rest would add 303 observations, and the
    # contact forces would show the adversary's force.
    include_cinert_in_observation: false
    include_cvel_in_observation: false
    include_qfrc_actuator_in_observation: false
    include_cfrc_ext_in_observation: false

adversaries:
  force: {strength: 5.0, bodies: [torso]}
  physics: {parameters: [mass, friction]}
  parameter:
    ranges: {mass: [0.5, 1.5], friction: [0.5, 1.5]}
