# The fused kernels, or an error.
_target_: stepgraph.TritonKernels
pdl: true # programmatic dependent launch, on cards that have it
persistent: auto # one kernel for a whole stack; auto: where it was measured faster, true: wherever it can run, false
