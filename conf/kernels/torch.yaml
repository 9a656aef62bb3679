# These are plain PyTorch operations, which run on any device.

_target_: stepgraph.TorchKernels
