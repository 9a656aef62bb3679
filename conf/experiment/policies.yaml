# @package _global_
# This sweep compares the graph policies.

defaults:
  - override /task: benchmark

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      graph: eager,whole_step,per_stage,per_layer
