# @package _global_
defaults:
  - /model: smollm2_135m
  - _self_

pipeline:
  _target_: stepgraph.LM

input:
  text: null # with neither text nor a file, a demo question
  text_file: null
  chat: null # true: a user's turn in the chat template; false: continue the text; null: true if it has a template
