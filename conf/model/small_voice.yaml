# A 10 MB CSM that comes with the package. It says only simple sentences of 89 words, through kyutai/mimi.
defaults:
  - override /codec@_global_.codec: mimi

_target_: stepgraph.SmallVoice
adapter: null # a LoRA adapter to merge: a hub id or a folder
weights: checkpoint # checkpoint, random
quantize: null # int8: round the projections while loading
