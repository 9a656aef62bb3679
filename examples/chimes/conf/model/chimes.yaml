defaults:
  - override /codec@_global_.codec: bells

_target_: chimes_model.Chimes
