# @package _global_
# An optimistic agent, and a deployed adversary that answers it on the mean model.
algorithm:
  name: best_response
  games: [optimistic, mean]
