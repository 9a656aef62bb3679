_target_: stepgraph.YuE2
checkpoint: m-a-p/YuE2-3B # a hub id or a folder; the weights are for non-commercial use
revision: null
adapter: null # a LoRA adapter to merge: a hub id or a folder
weights: checkpoint # checkpoint, random
quantize: null # int8: round the projections while loading

# The shapes that random weights take in place of this one checkpoint. Any other gives its own.
dummy:
  checkpoint: m-a-p/YuE2-3B
  config:
    model_type: yue2
