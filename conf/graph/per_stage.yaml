# Each stage of a frame is one graph: the backbone, the first draw, and each depth step. A trace then shows them apart.

_target_: stepgraph.PerStage
