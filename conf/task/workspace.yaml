# This task saves a view for comparing runs in the W&B project. It needs the `workspace` extra.

_target_: stepgraph.pipelines.tasks.workspace.Workspace
# The view has this name.
title: Compare strategies
