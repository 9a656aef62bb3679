# One replay for each layer, which lets layers stream from host memory.
_target_: stepgraph.PerLayer
resident_gb: null # a budget for the weights on the GPU; null keeps them all there
