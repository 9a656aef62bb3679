# The small voice is a 10 MB CSM that comes with the package. It says only simple sentences of 89 words, and needs the
# codec `kyutai/mimi` from the hub.

defaults:
  - override /codec@_global_.codec: mimi

_target_: stepgraph.SmallVoice
adapter: null
weights: checkpoint
quantize: null
