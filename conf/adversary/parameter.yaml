# @package _global_
# Parameters within `ranges`, fixed for an episode. A strength below 1 narrows the ranges.
adversary:
  name: parameter
  strength: 1.0
