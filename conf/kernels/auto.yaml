# This takes the fused kernels on a GPU and the compiled ones on a CPU, if a real launch succeeds. Otherwise it takes
# plain PyTorch, with a notice that gives the remedy.

_target_: stepgraph.AutoKernels
# `true` lets a kernel start while the last one still runs (programmatic dependent launch), on cards that can.
pdl: true
# The persistent kernel runs a whole stack of layers in one launch. `auto` uses it where it was measured faster, `true`
# wherever it can run, and `false` nowhere.
persistent: auto
