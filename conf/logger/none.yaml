# Nothing is logged beyond the run's own folder.

_target_: stepgraph.components.tracking.tracker.NoTracker
