# List a checkpoint's speakers, languages and sizes, without its weights.
_target_: stepgraph.pipelines.tasks.info.Info
