# Each job of a sweep on a GPU of its own. It needs the `cluster` extra. Set hydra.launcher.partition and so on.
defaults:
  - submitit_slurm

gpus_per_node: 1
cpus_per_task: 4
mem_gb: 32
timeout_min: 60
