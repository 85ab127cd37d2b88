# @package _global_
# Each of `parameters` is scaled within 1 ± `strength`, at every step.
adversary:
  name: physics
  strength: 0.2
