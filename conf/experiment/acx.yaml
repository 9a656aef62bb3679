# @package _global_
# A book as ACX takes it: an MP3 for each chapter, at its rate, level and room tone. It is no sweep.
output:
  path: ${hydra:runtime.output_dir}/chapters/book.mp3
  split: chapters
  sample_rate: 44100
  bitrate: 192 # constant
  rms: -20.5 # the middle of -23 to -18 dB
  peak: -3.5 # the limit is -3 dB, and encoding can raise a peak
  room_tone: -72 # the noise floor must be below -60 dB
  margins: [1, 3] # each must be 1 to 5 s
