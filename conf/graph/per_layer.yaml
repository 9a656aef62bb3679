# Each layer is one graph, which lets layers be streamed from host memory when a model is too large for the card.

_target_: stepgraph.PerLayer
# The weights on the GPU take at most this many GB (10^9 bytes), and the backbone's other layers are streamed. 0 takes
# the least memory, and `null` keeps every layer on the GPU.
resident_gb: null
