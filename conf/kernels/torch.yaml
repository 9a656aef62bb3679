# Plain PyTorch operations.
_target_: stepgraph.TorchKernels
