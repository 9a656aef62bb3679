# @package _global_
# The language-model pipeline writes text, one token a frame, into `text.txt`.

defaults:
  - /model: smollm2_135m
  - _self_

pipeline:
  _target_: stepgraph.LM

input:
  # The model answers or continues this text. With neither it nor a file, it answers a demo question.
  text: null
  # The text is read from this plain text file.
  text_file: null
  # `true` makes the text a user's turn in the model's chat template, and `false` continues the text. `null` is `true`
  # if the model has a template.
  chat: null
