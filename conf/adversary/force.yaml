# @package _global_
# Up to `strength` newtons on each of `bodies`, along each axis that it can move on. MuJoCo only.
adversary:
  name: force
  strength: 1.0
