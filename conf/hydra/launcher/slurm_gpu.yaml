# One GPU for each job. Add your cluster's hydra.launcher.partition and hydra.launcher.account.
defaults:
  - slurm_cpu

gres: gpu:1
mem_gb: 32
