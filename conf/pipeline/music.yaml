# @package _global_
# The music pipeline makes endless stereo music that can be steered. A control that is `null` is the model's to choose.
# Give at most one of `input.prompt`, `input.prompt_audio`, `input.blend` and `input.style_tokens`. The first three need
# the `music` extra.

defaults:
  - /model: mrt2_small
  - /codec: spectrostream
  - /output: sound
  - _self_

pipeline:
  _target_: stepgraph.Music

input:
  # The prompt describes the style in words, in up to 127 tokens. Text with no key on the command line means this key.
  prompt: null
  # The music takes the style of this recording, of up to 10 minutes.
  prompt_audio: null
  # The style is a blend of up to 32 parts, as in `[{text:"jazz",weight:2},{audio:"loop.wav"}]`.
  blend: null
  # The style is given as 12 tokens from 0 to 1,023, in which -1 masks a token.
  style_tokens: null
  # These MIDI pitches sound, as in `[60,64,67]`.
  notes: null
  # The pitches that are not in `input.notes` are `free` for the model to play, or `silent`.
  other_notes: free
  # `true` tells the model which notes are struck and which are held. `null` is `true` with MIDI, and otherwise `false`.
  onsets: null
  # `true` turns the drums on, and `false` turns them off.
  drums: null
  # The notes follow this MIDI file of type 0 or 1, bare or as RMID, of up to 2 MiB. Channel 10 turns the drums on in
  # the frames that it hits. The others set the notes, with the sustain pedal, and overlapping notes of one pitch sound
  # until the last ends. The file takes the place of `input.notes`.
  midi_file: null
  # The schedule is a list of changes in the order of their frames, as in `[{frame:50,notes:[62,65]}]`. A frame lasts 40
  # ms.
  schedule: null
  # The schedule is read from this YAML or JSON file.
  schedule_file: null
  # The music is made this many frames ahead of its listener. More ride out a busy machine, and answer a change later.
  frames_ahead: 2

guidance:
  # A number adds a row without the style, and guides away from it by this scale. 0 has no effect, but can be steered
  # later. Above 3.5 there is a warning, since the sound is reported to die away.
  style: null
  # A number adds a row without the notes, and acts as `guidance.style` does.
  notes: null
  tokens:
    # The model's own guidance towards the style is from -1 to 7. It takes no row, and so costs nothing.
    style: 3.0
    # The model's own guidance towards the notes is from -1 to 7.
    notes: 1.0
    # The model's own guidance towards the drums is from -1 to 7.
    drums: 1.0
