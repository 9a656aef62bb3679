# @package _global_
# This sweep runs each sampler, so that you can listen to them.

defaults:
  - override /task: benchmark

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      sampler: greedy,top_k,top_p
      min_frames: 2
