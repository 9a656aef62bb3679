_target_: stepgraph.Greedy
repetition_penalty: null # null: the model's own
penalty_window: null # frames; null: all
