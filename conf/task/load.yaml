# Send Poisson arrivals to a running task=serve, and time their first audio. It needs the `serve` extra.
_target_: stepgraph.pipelines.tasks.load.Load
url: http://127.0.0.1:8000
rates: [10, 20] # requests a second
seconds: 60 # for each rate
frames: 75 # in each request, whose texts all differ
voice: alloy
seed: ${seed}
