# Online when you are logged in, and offline otherwise.
_target_: stepgraph.components.tracking.wandb.WandbTracker
project: null # null: WANDB_PROJECT, or else stepgraph
entity: null
upload_content: null # the text and the sound; null: only of stepgraph's own demos and prompt sets
