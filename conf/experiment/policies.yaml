# @package _global_
# What each way of capturing is worth.
defaults:
  - override /task: benchmark

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      graph: eager,whole_step,per_stage,per_layer
