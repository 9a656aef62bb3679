# This task runs one request and saves its output. If it stops in a long text file, the same command resumes it.

_target_: stepgraph.pipelines.tasks.generate.Generate
# A piece of speech that is cut, loops or has wrong words is generated up to this many times, each with another seed.
# Set it to 1 to turn retries off.
attempts: 3
# This Whisper, a hub id or a folder, checks the words of every piece, and times them for the subtitles.
asr: null
# A piece is retried if Whisper hears more than this share of its words wrong. One wrong word is always allowed.
max_word_error_rate: 0.25
# This many seconds of silence follow a paragraph, on top of the model's own.
paragraph_pause: 0.5
# This many seconds of silence follow a chapter, on top of the model's own.
chapter_pause: 2.0
# This many seconds of silence stand for a scene break, which is a rule or a line such as `* * *`. `null` is halfway
# between the other two pauses.
scene_pause: null
# These pieces are generated again with new seeds. Give their numbers in `speech.srt`, as in `[12,40]`.
retake: null
# These pieces go back to earlier takes. `'{12:1}'` chooses take 1 of piece 12.
takes: null
# This checkpoint clones VoiceDesign's opening piece, so that a long text keeps one voice. `auto` is the Base folder
# beside yours, or else `Qwen/Qwen3-TTS-12Hz-1.7B-Base`. `null` gives each piece a new voice.
clone_checkpoint: auto
# `true` deletes the stored pieces that the book no longer has, once it is whole. It is refused beside `input.chapters`.
prune: false
