# YuE2 3B makes a song from a style and lyrics, under `pipeline=song`. Its weights are for non-commercial use. It draws
# the codes at a temperature of 1, a top-k of 100 and a top-p of 0.95, with a repetition penalty of 1.2 over 50 frames.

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
