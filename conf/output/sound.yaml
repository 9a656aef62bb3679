path: null # a copy of the sound: .wav, .flac, .mp3, .opus, .ogg, .m4a or .m4b
sample_rate: null # null: the codec's
trim_silence: false # true: withhold silent opening frames
speed: null # 0.5 to 4, at the same pitch
loudness: null # in LUFS, such as -18
bitrate: null # kbit/s, for .mp3, .opus, .m4a and .m4b
title: null # for .mp3, .m4a and .m4b; null: the book's own
author: null
cover: null # a JPEG or PNG file
