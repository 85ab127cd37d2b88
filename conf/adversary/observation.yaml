# @package _global_
# The agent sees each observation shifted by up to `strength` standard deviations, or by `bounds`.
adversary:
  name: observation
  strength: 0.1
