# What `rhucrl audit` sets on top of the presets, whose budgets suit the end of a training run.
audit:
  effort: 2
