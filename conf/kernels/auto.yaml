# The fused kernels where a real launch succeeds; otherwise torch, with a notice.
_target_: stepgraph.AutoKernels
pdl: true # programmatic dependent launch, on cards that have it
persistent: null # one kernel for a whole stack; null: where it was measured faster, true: wherever it can run
