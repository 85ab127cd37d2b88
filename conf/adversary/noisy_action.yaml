# @package _global_
# executed = (1 - strength) * agent's action + strength * adversary's
adversary:
  name: noisy_action
  strength: 0.1
