# @package _global_
# What streaming weights costs, and the memory it frees.
defaults:
  - override /task: benchmark

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      graph: per_layer
      ++graph.resident_gb: null,1.6,0
      task.repeats: 3
