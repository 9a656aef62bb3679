# The greedy sampler always takes the likeliest code, after the repetition penalty.

_target_: stepgraph.Greedy
repetition_penalty: null
penalty_window: null
