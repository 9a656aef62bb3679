# A windowed cache is a ring that forgets the oldest positions, for output of any length in flat memory.

_target_: stepgraph.WindowedCache
# A token sees this many positions, a pinned prompt included. Music ignores it.
window: 1024
# `true` keeps the prompt in view, and refuses one that would fill the window. `false` lets it slide out too.
pin_prompt: true
# The input may have this many positions. The output has no limit.
capacity: 2048
pool_gb: null
dtype: auto
