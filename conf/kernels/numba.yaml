# These are the compiled kernels for a CPU. If they can't run, the command stops with an error.

_target_: stepgraph.NumbaKernels
