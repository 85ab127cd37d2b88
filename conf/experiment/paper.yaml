# What the RH-UCRL paper's three settings share: 200 episodes of training, then 200 for a fresh
# adversary. Overrides narrow a sweep:
#   rhucrl train -m experiment=paper_force env=hopper hydra/launcher=slurm_gpu out=sweeps/force
episodes: 200
num_seeds: 5
audit.training_episodes: 200

hydra.sweeper.params:
  env: half_cheetah, hopper, walker2d, inverted_pendulum, swimmer, reacher
  algorithm: rhucrl, best_response, maximin_mb, maximin_mf, hucrl, rarl, domain_randomization, sac

when:
  env=reacher: {env.horizon: 1000}  # the paper's episodes, not Gymnasium's 50 steps
