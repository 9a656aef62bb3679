# This task plays a request through a sound device, and saves it. Music goes on until Ctrl-C. It needs the `play` extra
# and the PortAudio library.

_target_: stepgraph.pipelines.tasks.play.Play
# The sound device is given by a part of its name, or by its number. `null` is the system's default.
device: null
# The keys and the sustain pedal of this MIDI port set the music's notes. Give a part of the port's name.
midi_port: null
