# @package _global_
algorithm:
  name: rlspi
  family: linear
