# Memory and run time come from the rules, by the size of the data, and double with each retry.
# Add your site's settings on the command line, or in a copy of this directory:
#   --default-resources slurm_account=NAME slurm_partition=NAME gpu_partition=NAME
executor: slurm
jobs: 50
cores: 8 # the maximum that one submission requests
retries: 2
latency-wait: 60

# Job status is polled with sacct, or with squeue if there is no accounting. The interval grows while no job ends.
slurm-init-seconds-before-status-checks: 10

# Short jobs share a submission, and run concurrently within it. The rules `extract` and `train` choose their own
# groups, by whether they need a GPU.
groups:
  pairs: pairs
  prepare: prepare
group-components:
  pairs: 16
  extract: 4
  extract_gpu: 4
  prepare: 2
  train: 8
  train_gpu: 8
