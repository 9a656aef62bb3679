# @package _global_
# The talker turns text into speech. A key that the chosen model can't use is an error.

defaults:
  # The codec turns the model's codes into sound. Each model selects its own.
  - /codec: qwen3_tts_12hz
  # The model is the checkpoint that runs. Choosing one also selects its pipeline and its codec.
  - /model: qwen3_tts_0.6b
  # The `output` keys shape the sound and its file, in every pipeline that makes sound.
  - /output: sound
  - _self_

pipeline:
  _target_: stepgraph.Talker

demo:
  # This model speaks the demo if you name nothing and the default model can't be downloaded.
  model: small_voice
  # This is the codec of `demo.model`.
  codec: mimi

input:
  # The model says this text of up to 1,000,000 characters. Text with no key on the command line means this key. With
  # neither it nor a file, the model says a demo sentence. It needs a letter or a digit, and the spelling of a special
  # token is plain text.
  text: null
  # The text is read from this file, which is plain text, Markdown, HTML, EPUB or subtitles. `-` is standard input.
  text_file: null
  # Only these chapters of `input.text_file` are read, as `task=info` numbers them: `2-5,8`, `5-` or `all`. `null` is
  # all but the publisher's own pages.
  chapters: null
  # This file respells words before the model reads them, with lines such as `Siobhan: Shivawn`.
  lexicon: null
  # `true` spells out numbers, dates and money, in English, Chinese and Japanese. `null` is the model's choice, which is
  # `false` for every built-in one.
  normalize: null
  # The language is a name such as `german`, or an ISO code such as `de`, `deu` or `pt-BR`, in any letter case.
  # `task=info` lists the model's. VoxCPM2 goes by the text, so there this only tells Whisper and `input.normalize`.
  language: auto
  # `true` feeds Qwen3-TTS one text token a frame, and `false` all the text first. The sound streams either way. `null`
  # is `true` for Base, and otherwise `false`. Users report that `true` can hurry through a long text.
  stream_text: null
  # The speaker is one of the built-in voices that `task=info` lists, in any letter case. CSM takes a number from 0 to
  # 99, which tells speakers apart and names no fixed voice. `null` is `ryan` for Qwen3-TTS CustomVoice, the language's
  # own voice for Pocket TTS, and otherwise the model's first.
  speaker: null
  # The instruction describes a style for Qwen3-TTS 1.7B CustomVoice, a voice for VoiceDesign, and either for VoxCPM2.
  instruct: null
  # A model that clones speaks in the voice in this file, which `task=voice` saved. It takes the place of
  # `input.ref_audio`.
  voice: null
  # The cast maps the names in the text's `<voice name="Ada">` tags to speakers or saved voices. Give `'{Ada: vivian}'`,
  # or a YAML file of such lines.
  cast: null
  # A `<voice>` tag can name any saved voice in this folder. `null` is the folder `voices`.
  voices_dir: null
  # The model clones this recording of up to 60 s. It may be WAV, AIFF, FLAC, MP3, M4A, AAC, Ogg or WebM, at any bit
  # depth and any rate from 4 to 768 kHz. Its channels are averaged, and if they cancel, the first is taken.
  ref_audio: null
  # This is the transcript of `input.ref_audio`, of up to 4,000 characters. With `null`, Whisper finds the words. Pocket
  # TTS and VoxCPM2 need none.
  ref_text: null
  # The transcript is read from this file.
  ref_text_file: null
  # `true` makes Qwen3-TTS Base clone from the speaker's embedding alone, with no transcript. It works on a saved voice
  # too.
  xvector_only: false
  # This many seconds of silence, up to 5, are added after the recording. `null` is 0.5 for Qwen3-TTS Base, 0.08 for
  # Pocket TTS, and otherwise 0. Users report that 0.5 stops a Base clone from opening with a stray syllable. Pocket TTS
  # first cuts the recording's own closing silence.
  ref_pad_seconds: null
  # `true` cuts the silence at both ends of the recording down to 0.1 s. Steady hiss and a lone click count as silence.
  ref_trim: false
  # This Whisper, a hub id or a folder, finds the words of a recording that has no transcript or timings. It is loaded
  # only then, and never for a server's caller.
  whisper: openai/whisper-large-v3
