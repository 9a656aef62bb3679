# These are the fused kernels for a GPU. If they can't run, the command stops with an error.

_target_: stepgraph.TritonKernels
pdl: true
persistent: auto
