# @package _global_
# This sweep shows what streaming weights from host memory costs, and how much memory it frees.

defaults:
  - override /task: benchmark

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      graph: per_layer
      ++graph.resident_gb: null,1.6,0
      task.repeats: 3
