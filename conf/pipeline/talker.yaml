# @package _global_
defaults:
  - /model: qwen3_tts_0.6b
  - /codec: qwen3_tts_12hz
  - _self_

pipeline:
  _target_: stepgraph.Talker

input:
  text: null # with neither text nor a file, a demo sentence
  text_file: null
  speaker: null # ryan, or else the checkpoint's first
  language: auto
  instruct: null # a speaking style; the 1.7B only
  stream_text: null # true: one text token a frame; false or null: all text first
