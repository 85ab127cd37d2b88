# The paper's adversarial setting, at the forces in newtons that its authors' scripts sweep.
experiment: paper
adversary: force

hydra.sweeper.params:
  adversary.strength: 1, 2, 5, 10
