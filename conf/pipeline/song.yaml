# @package _global_
defaults:
  - /model: yue2_3b
  - /codec: yue2_vae
  - /output: sound
  - override /cache: flash
  - override /sampler: top_p
  - _self_

pipeline:
  _target_: stepgraph.Song
  low_memory: false # true: only the phase that runs has its weights on the GPU

cache:
  capacity: 24576 # the command allocates only what its song can reach

input:
  style: null # language, genre, voice, instruments, tempo; with no input at all, a demo
  lyrics: null # with tags such as [Verse] on lines of their own
  lyrics_file: null
  abc: null # a score of your own, in ABC notation
  abc_file: null
  noise: null # the flow's start, as a .npy of [frames, 64]; null: from the seed

score:
  mode: full # full: melody and chords; melody; none
  min_tokens: 32
  max_tokens: null # null: a budget of 4,096
  temperature: 0.7 # sampler=greedy ignores this and the next two
  top_k: 30
  top_p: 0.9
  repetition_penalty: 1.005
  penalty_window: 100

guidance:
  scale: null # null: 1, which is none, or 1.01 with score.mode=none

flow:
  steps: 32
  context: null # null: the model's 24,576; less takes less memory, and changes the sound
