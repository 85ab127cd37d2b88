# The two-parameter benchmark of SuReLI/RRLS, in absolute values, scored on a 10 × 10 grid.
#   rhucrl train -m experiment=rrls hydra/launcher=slurm_gpu out=sweeps/rrls
adversary: parameter
episodes: 100
num_seeds: 5
audit.grid_points: 10
audit.episodes_per_point: 5

hydra.sweeper.params:
  env: hopper, walker2d, half_cheetah, ant

when:
  env=hopper:
    adversary.ranges: {absolute_friction: [0.1, 3], absolute_mass_torso: [0.1, 3]}
  env=walker2d:
    adversary.ranges: {absolute_friction: [0.1, 4], absolute_mass_torso: [0.1, 5]}
  env=half_cheetah:
    adversary.ranges: {absolute_friction: [0.1, 4], absolute_mass_torso: [0.1, 7]}
  env=ant:  # RRLS varies no friction here
    adversary.ranges: {absolute_mass_torso: [0.1, 3], absolute_mass_front_left_leg: [0.01, 3]}
