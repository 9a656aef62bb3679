# @package _global_
defaults:
  - /codec: qwen3_tts_12hz # before the model, which may bring another
  - /model: qwen3_tts_0.6b
  - /output: sound
  - _self_

pipeline:
  _target_: stepgraph.Talker

demo: # what speaks if you name nothing, and the model can't be fetched
  model: small_voice
  codec: mimi

input:
  text: null # with neither text nor a file, a demo sentence
  text_file: null
  chapters: null # of that file, as task=info numbers them, such as 2-5,8; null: all but the publisher's own pages
  lexicon: null # a file of respellings, with lines such as "Siobhan: Shivawn"
  normalize: null # true: spell out numbers, dates and money; null: the model's choice
  language: auto # a name or an ISO code
  stream_text: null # true: one text token a frame; false: all text first; null: true for Base
  speaker: null # CustomVoice: ryan, or else the checkpoint's first; CSM: a number
  instruct: null # the 1.7B CustomVoice: a style; VoiceDesign: the voice
  voice: null # Base, CSM: a voice that task=voice saved
  cast: null # the voices of the names in <voice name="Ada">, as '{Ada: vivian}' or a file of such lines
  voices_dir: null # the saved voices that <voice> can name; null: the folder voices
  ref_audio: null # Base, CSM: a recording to clone
  ref_text: null # what it says; null: Whisper finds the words
  ref_text_file: null
  xvector_only: false # true: clone from the speaker embedding alone, with no transcript
  ref_pad_seconds: null # silence to add after the recording; null: 0.5 for Base, 0 for CSM
  ref_trim: false # true: cut the silence at both its ends
  whisper: openai/whisper-large-v3 # a hub id or a folder
