# Prepare the voice of input.ref_audio once, and save it for input.voice.
_target_: stepgraph.pipelines.tasks.voice.SaveVoice
