# @package _global_
# All `parts` at once, each at its own strength times `strength`. Short form: adversary=[a,b].
adversary:
  name: combined
  strength: 1.0
  parts: {noisy_action: 0.1, observation: 0.1}
