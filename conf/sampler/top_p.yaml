# This sampler acts as `top_k` does, and then keeps the fewest codes whose probabilities reach `top_p`.

defaults:
  - top_k
  - _self_

_target_: stepgraph.TopP
# The probabilities of the codes that are kept reach this sum, which is above 0 and up to 1. `null` is the model's own
# value, or 0.95 where that is 1.
top_p: null
depth:
  # This is the top-p of the heads that draw a frame's later codes.
  top_p: null
action:
  # This is the top-p of the head that moves Dia2 on to its next word, or that stops a model of latents.
  top_p: null
