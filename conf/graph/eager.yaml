# Nothing is captured, so Python runs every frame. Use this policy to debug.

_target_: stepgraph.Eager
