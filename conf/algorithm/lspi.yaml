# @package _global_
algorithm:
  name: lspi
  family: linear
linear:
  radius: 0
