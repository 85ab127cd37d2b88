# @package _global_
# The nominal environment.
adversary:
  name: none
