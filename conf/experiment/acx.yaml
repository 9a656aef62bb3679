# @package _global_
# This preset makes a book as ACX takes it: an MP3 for each chapter, at ACX's rate, level and room tone. It is not a
# sweep.

output:
  path: ${hydra:runtime.output_dir}/chapters/book.mp3
  split: chapters
  sample_rate: 44100
  # ACX asks for a constant bitrate.
  bitrate: 192
  # This is the middle of ACX's range of -23 to -18 dB.
  rms: -20.5
  # ACX's limit is -3 dB, and encoding can raise a peak.
  peak: -3.5
  # The noise floor must be below -60 dB.
  room_tone: -72
  # Each margin must last 1 to 5 s.
  margins: [1, 3]
