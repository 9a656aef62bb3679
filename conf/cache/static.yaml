_target_: stepgraph.StaticCache
capacity: 2048 # positions a row, for the prompt and the frames together
pool_gb: null # that several rows share; null: by their number
