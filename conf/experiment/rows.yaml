# @package _global_
# Throughput against latency.
defaults:
  - override /task: benchmark

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      batch.rows: 1,2,4,8,16
