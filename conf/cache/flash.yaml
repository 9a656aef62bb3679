# Split-key flash decoding, for long contexts.
_target_: stepgraph.FlashCache
capacity: null # positions a row, for the prompt and the frames together; null: 2048, or what a piece of speech needs
pool_gb: null # that several rows share; null: by their number
