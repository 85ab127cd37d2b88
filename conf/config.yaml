# The default experiment. An env file may choose another adversary or algorithm, so it comes last.
# Its values win over the model's and the adversary's, but the algorithm's are laid over it again.
defaults:
  - model: ensemble
  - adversary: noisy_action
  - algorithm: rhucrl
  - env: pendulum
  - _self_
