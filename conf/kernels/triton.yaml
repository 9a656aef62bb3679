# The fused kernels, or an error.
_target_: stepgraph.TritonKernels
pdl: true # programmatic dependent launch, on cards that have it
persistent: null # one kernel for a whole stack; null: where it was measured faster, true: wherever it can run
