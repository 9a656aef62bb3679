# A static cache holds a fixed number of positions for each row. Output that fills it is cut there, with a warning.

_target_: stepgraph.StaticCache
# A row holds up to this many positions, for its prompt and its frames together. `null` is 2,048, or up to 16,384 for a
# speech model whose longest piece needs more. Music ignores it.
capacity: null
# Several rows share one pool of this many GB (10^9 bytes), which must hold one request at its longest. `null` sizes the
# pool by the number of rows.
pool_gb: null
# `auto` stores keys and values in the model's dtype. `int8` rounds them, which takes about half the memory of bfloat16
# and changes the output a little. It suits wide batches and long contexts, and slows a few rows.
dtype: auto
