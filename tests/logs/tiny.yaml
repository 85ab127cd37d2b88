config: ../runs/tiny.yaml
learner: {updates_per_step: 0.01}
