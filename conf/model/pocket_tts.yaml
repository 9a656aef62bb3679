defaults:
  - override /codec@_global_.codec: latent_mimi

_target_: stepgraph.PocketTTS
checkpoint: kyutai/pocket-tts # a hub id or a folder; without access to this one, its twin that can't clone is used
variant: null # english, french, german, italian, portuguese, spanish, dutch, or another size; null: english
config: null # in place of a variant: a YAML file of the pocket-tts package, as a path or hf://owner/name/file
revision: null # null: the commit that the config names
weights: checkpoint # checkpoint, random
quantize: null # int8: round the backbone's projections while loading
flow_steps: null # passes of the flow head for a frame; null: 1
stop_threshold: null # a higher one ends the speech later; null: the variant's
