# No capture: Python runs every frame.
_target_: stepgraph.Eager
