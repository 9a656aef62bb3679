# List a checkpoint's speakers, languages and sizes, without its weights. With input.text_file, list that book's chapters.
_target_: stepgraph.pipelines.tasks.info.Info
