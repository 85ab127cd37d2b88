# The paper's parameter-robust setting: a factor on one body's mass, fixed for an episode.
experiment: paper
adversary: parameter

when:
  env=half_cheetah: &torso {adversary.ranges: {mass_torso: [0.001, 2]}}
  env=hopper: *torso
  env=walker2d: *torso
  env=inverted_pendulum: {adversary.ranges: {mass_pole: [0.001, 2]}}
  env=swimmer: {adversary.ranges: {mass_torso: [0.5, 1.5]}}
  env=reacher: {adversary.ranges: {mass_body0: [0.001, 2]}}
