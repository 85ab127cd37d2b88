# @package _global_
# Pendulums step in one vectorised call, so the audit can afford more episodes.
audit:
  parallel: 4096
  scoring_steps: 200_000
  search_steps: 60_000
  training_steps: 200_000
  updates: 2_000
  planner_steps: 1_500_000
  beam_steps: 4_000_000
  beam_width: 128  # holding the pendulum at the limit of recovery needs a fine resolution
  grid_steps: 2_000_000
