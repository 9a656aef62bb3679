# Run one request and save its output. Run again, a long text file goes on where it stopped.
_target_: stepgraph.pipelines.tasks.generate.Generate
attempts: 3 # for a piece of speech that is cut, loops or has wrong words, each with another seed
asr: null # a Whisper, as a hub id or a folder, that listens to every piece and times its words
max_word_error_rate: 0.25 # of a piece, in what that hears
paragraph_pause: 0.5 # seconds
chapter_pause: 2.0
scene_pause: null # null: halfway between those two
retake: null # pieces to make again with new seeds, by their numbers in speech.srt, as in [12,40]
takes: null # earlier takes to go back to, as in '{12:1}'
clone_checkpoint: auto # clones VoiceDesign's opening piece for the others; auto: its Base; null: none
prune: false # true deletes the stored pieces that this book does not have, once it is whole
