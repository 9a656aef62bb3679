# @package _global_
defaults:
  - /model: mrt2_small
  - /codec: spectrostream
  - /output: sound
  - _self_

pipeline:
  _target_: stepgraph.Music

input: # a control that is null is the model's to choose
  prompt: null # the style, in words; give at most one of these four
  prompt_audio: null # a recording in the style
  blend: null # [{text: ..., weight: ...}, {audio: PATH, weight: ...}]
  style_tokens: null # 12 of them, from -1 to 1023
  notes: null # MIDI pitches, as in [60,64,67]
  other_notes: free # free, silent
  onsets: null # true: tell struck notes from held ones; null: true with MIDI
  drums: null # true, false
  midi_file: null # notes and drums
  schedule: null # [{frame: 50, notes: [62,65]}, ...]
  schedule_file: null # the same, as YAML or JSON
  frames_ahead: 2 # of the listener

guidance:
  style: null # the scale of a negative, which takes a row; 0: no effect, but it can be steered
  notes: null
  tokens: # the model's own guidance, from -1 to 7
    style: 3.0
    notes: 1.0
    drums: 1.0
