# Each job of a sweep runs on a GPU of its own under Slurm. It needs the `cluster` extra. `--cfg hydra` lists the
# launcher's other keys, such as `hydra.launcher.partition`.

defaults:
  - submitit_slurm

# Each job gets this many GPUs.
gpus_per_node: 1
# Each job gets this many cores.
cpus_per_task: 4
# Each job gets this many GB of host memory.
mem_gb: 32
# Each job may run for this many minutes.
timeout_min: 60
