seed: 0
device: cpu
threads: null
out: ensemble
env:
  name: pendulum
  id: Pendulum-v1
  kwargs: {}
  horizon: 12
  action_limit: null
  known_reward: false
  known_termination: false
  threads: 1
adversary:
  name: noisy_action
  strength: 0.3
  bodies: []
  parameters: []
  ranges: {}
audit:
  attackers:
  - constant
  effort: 1.0
  confidence: 0.95
  parallel: 4096
  scoring_steps: 400000
  episodes: 4
  search_steps: 100
  training_steps: 400000
  training_episodes: null
  updates: 4000
  discount: 0.98
  planner_steps: 1500000
  lookahead: 60
  plan_every: 2
  beam_steps: 10000000
  beam_width: 128
  grid_steps: 2000000
  grid_points: 9
  strengths: []
  threshold: null
  bisections: 2
  video: false
  vec_normalize: null
inputs: {}
num_seeds: 1
episodes: 3
evaluate: false
model:
  name: ensemble
  calibration: empirical
  coverage: 0.9
  calibration_episodes: 4
  margin: 0.05
  ensemble:
    members: 2
    hidden:
    - 8
    steps: 5
    batch_size: 8
    learning_rate: 0.01
  gp:
    max_points: 10000
    rank: 8
    inducing_points: 512
    fit_points: 400
    fit_steps: 2
    max_lengthscale: 50.0
    min_noise: 0.0001
    norm_bound: 1.0
    failure_probability: 0.1
algorithm:
  name: rhucrl
  family: deep
  games:
  - optimistic
  - pessimistic
  opponent: learned
  shared_adversary: false
  phase_episodes: 0
learner:
  optimism: 0.3
  pessimism: 1.0
  discount: 0.995
  random_episodes: 1
  updates_per_step: 0.3
  batch_size: 8
  learning_rate: 0.01
  polyak: 0.1
  averaging: 0.02
  round_updates: 2
  rollout_steps: 2
  imagined_steps: 2
  imagined_rollouts: 8
  initial_share: 0.25
  scattered_share: 0.2
  agent_hidden:
  - 8
  adversary_hidden:
  - 8
  critic_hidden:
  - 8
  activation: relu
  critic_layer_norm: true
  twin_minimum: false
  entropy_in_backup: false
  agent_entropy: -1.0
  adversary_entropy: -1.0
  initial_temperature: 0.01
  annealing_episodes: 16
  final_rate_share: 0.1
  entropy_drop: 2.0
  mixed_precision: false
  compile_after: null
  selection:
    snapshots: 1
    finalists: 2
    attack_steps: 256
    starts: 8
linear:
  uncertainty: action_mixing
  radius: null
  discount: 0.99
  trace_decay: 0.0
  ridge: 1.0e-05
  value_cap: 1.0
  features: auto
  low: null
  high: null
  feature_count: 256
  grid_points: 2
  width: 1.0
  normalize: false
  degree: 3
  action_levels: 3
  first_round_episodes: 1
  round_episodes: 1
  steps_per_round: 3
  exploration: 0.5
  exploration_hold: 1
  selection_episodes: 5
  on_policy: false
