# This task encodes the voice of `input.ref_audio` once, and saves it for `input.voice`.

_target_: stepgraph.pipelines.tasks.voice.SaveVoice
