_target_: chimes_cache.ShortKeys
window: 512
recent: 8
