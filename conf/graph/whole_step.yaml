# A whole frame is one graph. This is the fastest policy.

_target_: stepgraph.WholeStep
