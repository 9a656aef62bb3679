# Online when you are logged in, and offline otherwise.
_target_: stepgraph.components.tracking.wandb.WandbTracker
project: stepgraph
entity: null
upload_content: true # false keeps the text and the audio out
