# The fused kernels on a GPU and the compiled ones on a CPU, where a real launch succeeds; otherwise torch, with a notice.
_target_: stepgraph.AutoKernels
pdl: true # programmatic dependent launch, on cards that have it
persistent: auto # one kernel for a whole stack; auto: where it was measured faster, true: wherever it can run, false
