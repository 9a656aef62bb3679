# @package _global_
# This sweep shows how the batch size trades latency for throughput.

defaults:
  - override /task: benchmark

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      batch.rows: 1,2,4,8,16
