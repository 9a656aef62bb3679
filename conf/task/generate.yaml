# Run one request and save its sound.
_target_: stepgraph.pipelines.tasks.generate.Generate
