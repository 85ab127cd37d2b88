# @package _global_
# Any Gymnasium environment: set env.id. Its reward and termination are learned.
env:
  name: gym
