defaults:
  - override /codec@_global_.codec: mimi

_target_: stepgraph.CSM
checkpoint: sesame/csm-1b # a hub id or a folder; this one is gated, so ask for access on its page
revision: null
adapter: null # a LoRA adapter to merge: a hub id or a folder
weights: checkpoint # checkpoint, random
quantize: null # int8: round the projections while loading

# The shapes that random weights take in place of this one checkpoint. Any other gives its own.
dummy:
  checkpoint: sesame/csm-1b
  config:
    model_type: csm
