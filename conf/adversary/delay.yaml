# @package _global_
# Actions arrive 0 to `max_steps` steps late, fixed for an episode. `strength` scales `max_steps`.
adversary:
  name: delay
  strength: 1.0
  max_steps: 2
