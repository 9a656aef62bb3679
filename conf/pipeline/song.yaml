# @package _global_
# The song pipeline writes a score, then the song's codes, and then all its sound at once.

defaults:
  - /model: yue2_3b
  - /codec: yue2_vae
  - /output: sound
  - override /cache: flash
  - override /sampler: top_p
  - _self_

pipeline:
  _target_: stepgraph.Song
  # `true` keeps only the weights of the phase that runs on the GPU. The song is the same.
  low_memory: false

cache:
  # The cache may hold the model's whole context. The command allocates only the positions that its song can reach.
  capacity: 24576

input:
  # The style names the language, genre, voice, instruments and tempo, with commas between. Text with no key on the
  # command line means this key. With no input at all, the model sings a demo.
  style: null
  # The lyrics have tags such as `[Verse]` and `[Chorus]` on lines of their own.
  lyrics: null
  # The lyrics are read from this file.
  lyrics_file: null
  # This score of your own, in ABC notation, replaces the model's. It is not parsed or checked.
  abc: null
  # The score is read from this file, such as an edited `score.abc`.
  abc_file: null
  # The flow, which turns the codes into latents, starts from this `.npy` file of `[frames, 64]`. It needs a row for
  # each frame. `null` draws the noise from the seed.
  noise: null

score:
  # The model first writes a `full` score of melody and chords, only a `melody`, or `none`.
  mode: full
  # The score has at least this many tokens, unless its maximum is lower.
  min_tokens: 32
  # The score has at most this many tokens. `null` is a budget of 4,096.
  max_tokens: null
  # The score is drawn at this temperature. `sampler=greedy` ignores this key, `score.top_k` and `score.top_p`.
  temperature: 0.7
  # Each token of the score is drawn from this many of the likeliest.
  top_k: 30
  # Each token of the score is drawn from the likeliest whose probabilities reach this sum.
  top_p: 0.9
  # A token of the score is penalised by this factor for each time that it is in the window.
  repetition_penalty: 1.005
  # The score's penalty looks back over this many tokens.
  penalty_window: 100

guidance:
  # The scale of guidance for the codes is from 0 to 20. Any but 1 adds a row, whose prompt has no style or lyrics.
  # `null` is 1, or 1.01 with `score.mode=none`.
  scale: null

flow:
  # The flow takes this many midpoint steps, of two passes each.
  steps: 32
  # The flow sees this many positions at once, and a frame takes two. A longer song is made in chunks that don't hear
  # each other, so less takes less memory and changes the sound. `null` is the model's 24,576.
  context: null
