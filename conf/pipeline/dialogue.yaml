# @package _global_
# The dialogue pipeline speaks a script for two speakers.

defaults:
  - /model: dia2_2b
  - /codec: mimi
  - /output: sound
  - _self_

pipeline:
  _target_: stepgraph.Dialogue

input:
  # The script has `[S1]` and `[S2]` before the speakers' turns, and up to 1,000,000 characters. With neither it nor a
  # file, the model speaks a demo.
  text: null
  text_file: null
  chapters: null
  lexicon: null
  # `true` spells out numbers, dates and money, in English.
  normalize: null
  # The dialogue goes on from this recording of `[S1]`, in the same voice.
  prefix_audio_1: null
  # This JSON file has the word timings of the first recording. With `null`, Whisper finds them.
  prefix_words_1: null
  # This is a recording of `[S2]`. It needs `input.prefix_audio_1`.
  prefix_audio_2: null
  # This JSON file has the word timings of the second recording. With `null`, Whisper finds them.
  prefix_words_2: null
  # `true` keeps the recordings at the start of the sound and of the timestamps. They count against no limit on frames.
  include_prefix: false
  whisper: openai/whisper-large-v3

guidance:
  # The scale of guidance is from 0 to 100. Guidance takes a second row, which reads no text, and 1 runs without it.
  scale: 2.0
  # Guidance only picks this many candidates, and the draw among them is unguided. 0 turns guidance off.
  filter_k: 50
