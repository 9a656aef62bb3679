_target_: stepgraph.components.tracking.tracker.NoTracker
