defaults:
  - top_k
  - _self_

_target_: stepgraph.TopP
top_p: null # the model's own, or 0.95 where that is 1
depth:
  top_p: null
action:
  top_p: null
