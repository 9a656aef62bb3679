# A flash cache is a static cache with split-key flash decoding, which is faster from about a thousand positions on.

_target_: stepgraph.FlashCache
capacity: null
pool_gb: null
dtype: auto
