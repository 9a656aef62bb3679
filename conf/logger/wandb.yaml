# Each job is a run in Weights & Biases: online if you are logged in, and otherwise offline.

_target_: stepgraph.components.tracking.wandb.WandbTracker
# The runs go to this project. `null` is the variable `WANDB_PROJECT`, or else `stepgraph`.
project: null
# The project belongs to this user or team. `null` is your default one.
entity: null
# `true` also logs your text, instruction and transcript, their paths, the output and error messages. `false` logs no
# text or sound. `null` logs them only for stepgraph's own demos and prompt sets.
upload_content: null
