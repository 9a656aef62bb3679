# A ring, for output of any length in flat memory.
_target_: stepgraph.WindowedCache
window: 1024 # positions that a token sees, a pinned prompt included
pin_prompt: true
capacity: 2048 # the longest input
pool_gb: null # that several rows share; null: by their number
