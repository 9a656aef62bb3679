# YuE2 3B makes a song from a style and lyrics, under `pipeline=song`. Its weights are for non-commercial use.

_target_: stepgraph.YuE2
checkpoint: m-a-p/YuE2-3B
revision: null
adapter: null
weights: checkpoint
quantize: null

dummy:
  checkpoint: m-a-p/YuE2-3B
  config:
    model_type: yue2
