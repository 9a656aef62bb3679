# The fused kernels, or an error.
_target_: stepgraph.TritonKernels
pdl: true # programmatic dependent launch, on cards that have it
