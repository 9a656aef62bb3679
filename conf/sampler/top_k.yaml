# A value of null is the model's own.
_target_: stepgraph.TopK
temperature: null
top_k: null # 0 keeps all
repetition_penalty: null
penalty_window: null # frames; null: all
depth: # the head that draws a frame's later codes
  temperature: null
  top_k: null
action: # Dia2's head that moves on to the next word, or the one that stops a model of latents
  temperature: null
  top_k: null
