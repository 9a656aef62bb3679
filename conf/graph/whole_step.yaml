# One replay makes a whole frame.
_target_: stepgraph.WholeStep
