# Run one request and save its output. Run again into the same hydra.run.dir, a long text goes on where it stopped.
_target_: stepgraph.pipelines.tasks.generate.Generate
attempts: 3 # for a piece of speech that is cut, loops or has wrong words, each with another seed
asr: null # a Whisper, as a hub id or a folder, that listens to every piece
max_word_error_rate: 0.25 # of a piece, in what that hears
paragraph_pause: 0.5 # seconds
chapter_pause: 2.0
clone_checkpoint: auto # clones VoiceDesign's opening piece for the others; auto: its Base; null: none
prune: false # true deletes the stored pieces that this book does not have, once it is whole
