# Play a request through a sound device, and save it. Music goes on until Ctrl-C.
_target_: stepgraph.pipelines.tasks.play.Play
device: null # a part of a sound device's name, or its number; null: the system's own
midi_port: null # a part of a MIDI port's name: its keys and sustain pedal steer the music
