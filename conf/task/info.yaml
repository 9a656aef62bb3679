# This task lists a checkpoint's speakers, languages and sizes, without downloading its weights. With `input.text_file`,
# it lists that book's chapters instead.

_target_: stepgraph.pipelines.tasks.info.Info
