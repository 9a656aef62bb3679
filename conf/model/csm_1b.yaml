# Sesame's CSM-1B speaks English, and can go on in the voice of a recording. Its repository is gated, so ask for access
# on its page. A fine-tune that `transformers` saved loads as it is. It samples by the checkpoint's values, or else at a
# temperature of 0.9 and a top-k of 50. Its speaker is a saved voice's, or else 0.

defaults:
  - override /codec@_global_.codec: mimi

_target_: stepgraph.CSM
checkpoint: sesame/csm-1b
revision: null
adapter: null
weights: checkpoint
quantize: null

dummy:
  checkpoint: sesame/csm-1b
  config:
    model_type: csm
