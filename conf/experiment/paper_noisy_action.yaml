# The paper's action-robust setting, at the strengths that its authors' scripts sweep.
experiment: paper
adversary: noisy_action

hydra.sweeper.params:
  adversary.strength: 0.1, 0.2, 0.3
