path: null # a copy of the sound: .wav, .flac, .mp3, .opus or .ogg
sample_rate: null # null: the codec's
trim_silence: false # true: withhold silent opening frames
