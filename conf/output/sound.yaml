# The keys from `output.speed` to `output.seconds` change `audio.wav` too, and are for `task=generate` and `task=batch`.

# The sound is also written to this file, as `.wav`, `.flac`, `.mp3`, `.opus`, `.ogg` (Vorbis), `.m4a` or `.m4b`. A
# finished run replaces a file of that name. In a sweep, each job's file goes into the job's own folder.
path: null
# The sound is resampled to this rate as it streams, from 8,000 to 192,000 Hz. `null` keeps the codec's. A rate that the
# format of `output.path` lacks is refused before the run.
sample_rate: null
# `true` leaves out the opening frames that are below -50 dB. The codes stay as they are.
trim_silence: false
# The sound is played this many times as fast, from 0.5 to 4, at the same pitch. Pauses and all recorded times follow
# it.
speed: null
# The whole sound is brought to this loudness by ITU-R BS.1770, from -50 to -10 LUFS, within 0.1 LU. That takes one
# gain, and a limiter if the true peaks would pass `output.peak`.
loudness: null
# In place of `output.loudness`, the sound is brought to this RMS level over all its samples, pauses included, from -50
# to -10 dB.
rms: null
# The true peaks of `audio.wav` stay below this level, from -20 to 0 dB. A lossy format can add a little. `null` is -1
# with `output.loudness` or `output.rms`, and otherwise no limit.
peak: null
# A faint noise of this RMS level, from -90 to -60 dB, is put under all the sound, so that no pause is dead silent.
room_tone: null
# A clip of music lasts exactly this many seconds, and ends with a fade of 0.5 s.
seconds: null
# `chapters` writes a file for each chapter of a book, named after `output.path`, in place of that one file.
split: null
# These two numbers, such as `[1,3]`, are the seconds of silence before and after a book, or each of its files.
margins: null
# An `.mp3`, `.opus`, `.m4a` or `.m4b` file has this bitrate in kbit/s, as `64` or `64k`. `null` is 64 for 24 kHz mono,
# in step with the rate and the channels, or Opus's own choice.
bitrate: null
# An `.mp3`, `.m4a` or `.m4b` file is tagged with this title. `null` is the book's own. Such files also carry the
# chapters, an MP3 up to 255 of them.
title: null
# The file is tagged with this author. `null` is the book's own.
author: null
# The file carries this JPEG or PNG picture as its cover. `null` is the book's own.
cover: null
