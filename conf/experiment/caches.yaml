# @package _global_
# This sweep compares the caches in a context that is long enough to tell them apart.

defaults:
  - override /task: benchmark

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      cache: static,windowed,flash
      max_frames: 1500
      task.repeats: 3
