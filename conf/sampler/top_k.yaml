# This sampler applies the temperature, and draws from the `top_k` likeliest codes. A key that is `null` takes the
# model's own value.

_target_: stepgraph.TopK
# The logits are divided by this number, from 0 (greedy) to 100. For Pocket TTS and VoxCPM2 it sets the noise that each
# frame starts from, and top-k and top-p have no effect.
temperature: null
# Only this many of the likeliest codes can be drawn, and any that tie with the last. 0 keeps all.
top_k: null
# Codes that were drawn before are made less likely by this factor, from 0.01 to 100. 1 has no effect.
repetition_penalty: null
# The penalty looks back over this many frames. `null` is all of them, or 50 for a song.
penalty_window: null
depth:
  # This is the temperature of the heads that draw a frame's later codes.
  temperature: null
  # This is the top-k of the heads that draw a frame's later codes.
  top_k: null
action:
  # This is the temperature of the head that moves Dia2 on to its next word, or that stops a model of latents.
  temperature: null
  # This is the top-k of the head that moves Dia2 on to its next word, or that stops a model of latents.
  top_k: null
