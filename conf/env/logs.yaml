# @package _global_
# A real system without a simulator: learn from the logs that `data` describes.
env:
  name: logs
