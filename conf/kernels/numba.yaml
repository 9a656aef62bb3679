# The compiled kernels for a CPU, or an error.
_target_: stepgraph.NumbaKernels
