# @package _global_
# This sweep shows what graphs and fused kernels are worth, apart and together. It needs a GPU.

defaults:
  - override /task: benchmark

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      graph: eager,whole_step
      kernels: torch,triton
      task.repeats: 3
