# Short jobs start sooner, and a time-out loses nothing: the job saves and goes back in the queue.
defaults:
  - submitit_slurm

cpus_per_task: 4
mem_gb: 16
timeout_min: 240
signal_delay_s: 120  # the warning before a time-out
array_parallelism: 64
stderr_to_stdout: true
