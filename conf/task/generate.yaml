# Run one request and save its output.
_target_: stepgraph.pipelines.tasks.generate.Generate
