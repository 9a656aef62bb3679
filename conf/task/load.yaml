# Send callers to a running task=serve, and time their first audio and its rate of sound. It needs the `serve` extra.
_target_: stepgraph.pipelines.tasks.load.Load
url: http://127.0.0.1:8000
rates: [10, 20] # requests a second, which arrive at random
clients: null # if set, it replaces the rates, as in [1,64,256]: each sends its next request when the last one is whole
processes: null # that the callers are spread over; null: one for each 32, up to half the cores
format: pcm # any of the server's; OpenAI's client asks for mp3
seconds: 60 # for each rate, or each number of clients
frames: 75 # in each request, whose texts all differ; a client's are up to a third shorter or longer
model: null # one of the server's serve.models
voice: alloy
seed: ${seed}
