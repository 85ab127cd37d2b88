# @package _global_
# The budget of the MuJoCo locomotion tasks.
episodes: 200
