# Real runs of a fraction of a second.
device: cpu
evaluate: false
episodes: 3
env.horizon: 12
audit: {attackers: [constant], episodes: 4, search_steps: 100}
model:
  ensemble: {steps: 5, hidden: [8], members: 2, batch_size: 8}
  gp: {rank: 8, fit_steps: 2}
learner:
  random_episodes: 1
  updates_per_step: 0.3
  round_updates: 2
  batch_size: 8
  rollout_steps: 2
  imagined_rollouts: 8
  imagined_steps: 2
  agent_hidden: [8]
  adversary_hidden: [8]
  critic_hidden: [8]
  selection: {attack_steps: 256, starts: 8, finalists: 2}
linear: {first_round_episodes: 1, round_episodes: 1, steps_per_round: 3, grid_points: 2}
