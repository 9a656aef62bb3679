# @package _global_
# This sweep runs every graph policy with every cache.

defaults:
  - override /task: benchmark

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      graph: eager,whole_step,per_stage,per_layer
      cache: static,windowed,flash
