# This task sends requests to a running `task=serve`, times them, and saves `load.json`. It needs the `serve` extra, and
# reads the server's key from the variable `STEPGRAPH_API_KEY`.

_target_: stepgraph.pipelines.tasks.load.Load
# The server is at this address.
url: http://127.0.0.1:8000
# Requests arrive at random times, at each of these rates a second in turn.
rates: [10, 20]
# A list such as `[1,64,256]` replaces the rates by numbers of clients. Each client sends its next request when its last
# one is whole.
clients: null
# The callers are spread over this many processes. `null` is one for each 32 callers, up to half the cores.
processes: null
# The requests ask for this format of the server's. OpenAI's client asks for `mp3`.
format: pcm
# Each rate, or each number of clients, runs for this many seconds.
seconds: 60
# Each request has its own text, and this many frames. A client's requests are up to a third shorter or longer.
frames: 75
# The requests name this model, which is one of the server's `serve.models`.
model: null
# The requests name this voice.
voice: alloy
# The seed fixes the requests' random times and lengths.
seed: ${seed}
