# One replay for each stage of a frame: the backbone, the first draw, each depth step.
_target_: stepgraph.PerStage
