path: null # a copy of the sound: .wav, .flac, .mp3, .opus, .ogg, .m4a or .m4b
sample_rate: null # null: the codec's
trim_silence: false # true: withhold silent opening frames
speed: null # 0.5 to 4, at the same pitch
loudness: null # in LUFS, such as -18
rms: null # in its place: dB over the whole sound, pauses included, such as -20
peak: null # the ceiling for true peaks, in dB; null: -1 with either of those, and otherwise none
room_tone: null # dB, from -90 to -60, of a faint noise under the sound, so that no pause is dead silent
seconds: null # music: the clip's length, which ends with a short fade
split: null # chapters: a file for each, named after output.path
margins: null # seconds of silence before and after a book, or each of its files, such as [1,3]
bitrate: null # kbit/s, for .mp3, .opus, .m4a and .m4b
title: null # for .mp3, .m4a and .m4b; null: the book's own
author: null
cover: null # a JPEG or PNG file
