# @package _global_
# One game on the mean model.
algorithm:
  name: maximin_mb
  games: [mean]
