_target_: chimes_codec.Bells
chunk_frames: 4
