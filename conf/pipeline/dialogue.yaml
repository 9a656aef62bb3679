# @package _global_
defaults:
  - /model: dia2_2b
  - /codec: mimi
  - /output: sound
  - _self_

pipeline:
  _target_: stepgraph.Dialogue

input:
  text: null # a script with [S1] and [S2]; with neither it nor a file, a demo
  text_file: null
  chapters: null # of that file, as task=info numbers them, such as 2-5,8; null: all but the publisher's own pages
  lexicon: null # a file of respellings, with lines such as "Siobhan: Shivawn"
  normalize: null # true: spell out numbers, dates and money; null: the model's choice
  prefix_audio_1: null # a recording of [S1], for the dialogue to go on from
  prefix_words_1: null # its word timings, as JSON; null: Whisper finds them
  prefix_audio_2: null # the same for [S2]
  prefix_words_2: null
  include_prefix: false # true: keep the recordings in the sound and the timestamps
  whisper: openai/whisper-large-v3 # a hub id or a folder

guidance:
  scale: 2.0 # 1: none, and one row instead of two
  filter_k: 50 # how many candidates it picks
