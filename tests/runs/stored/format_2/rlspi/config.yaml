seed: 0
device: cpu
threads: null
out: rlspi
max_violation_rate: null
env:
  name: cartpole
  id: CartPole-v1
  kwargs: {}
  wrappers: []
  horizon: 12
  action_limit: null
  known_reward: false
  known_termination: false
  threads: 1
  history_length: 0
  limits: {}
adversary:
  name: parameter
  strength: 1.0
  bodies: []
  parameters: []
  ranges:
    force_mag:
    - 2.0
    - 150.0
    length:
    - 0.1
    - 2.0
    action_noise:
    - 0.0
    - 0.4
  kwargs: {}
  bounds: []
  max_steps: 0
  parts: {}
audit:
  attackers:
  - constant
  kwargs: {}
  effort: 1.0
  confidence: 0.95
  parallel: null
  scoring_steps: 50000
  episodes: 4
  search_steps: 100
  training_steps: 100000
  training_episodes: null
  updates: 4000
  discount: 0.98
  planner_steps: 88000
  lookahead: null
  plan_every: null
  beam_steps: 300000
  beam_width: null
  grid_steps: 200000
  grid_points: null
  episodes_per_point: null
  strengths: []
  threshold: null
  bisections: 2
  video: false
  trust_policy: false
  vec_normalize: null
inputs: {}
input_digests: {}
num_seeds: 1
episodes: 3
evaluate: false
evaluation_interval: 0
initial_policy: null
data:
  path: null
  observations: []
  actions: {}
  reward: null
  terminated: null
  disturbances: {}
  time: null
  episode: null
model:
  name: ensemble
  kwargs: {}
  calibration: empirical
  coverage: 0.9
  calibration_episodes: 4
  margin: null
  epistemic_noise: null
  activation: hardswish
  ensemble:
    members: 2
    hidden:
    - 8
    steps: 5
    batch_size: 8
    learning_rate: null
    weight_decay: null
    layer_norm: null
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
  name: rlspi
  family: linear
  games:
  - optimistic
  - pessimistic
  opponent: learned
  shared_adversary: false
  phase_episodes: 0
  population: 1
  worst_fraction: 1.0
learner:
  optimism: null
  pessimism: 0.1
  discount: null
  random_episodes: 1
  corner_share: 0.3
  updates_per_step: 0.3
  fine_tune_share: 0.0
  batch_size: 8
  learning_rate: null
  polyak: 0.1
  averaging: 0.02
  round_updates: 2
  rollout_steps: 2
  imagined_steps: 2
  imagined_rollouts: 8
  initial_share: null
  scattered_share: null
  agent_hidden:
  - 8
  adversary_hidden:
  - 8
  critic_hidden:
  - 8
  activation: null
  critic_layer_norm: true
  agent_entropy: null
  adversary_entropy: -1.0
  initial_temperature: 0.01
  mixed_precision: null
  compile_after: null
  selection:
    pessimism: null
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
  value_cap: 2.0
  features: auto
  low:
  - -2.4
  - -3.0
  - -0.21
  - -3.0
  high:
  - 2.4
  - 3.0
  - 0.21
  - 3.0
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
  selection_episodes: 20
  on_policy: false
