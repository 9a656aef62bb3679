# @package _global_
# The samplers, to listen to.
defaults:
  - override /task: benchmark

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      sampler: greedy,top_k,top_p
      min_frames: 2
