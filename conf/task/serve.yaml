# @package _global_
# This task answers callers over HTTP and WebSockets until it gets a signal. It needs the `serve` extra. Its API keys
# are in no config, but in the variables `STEPGRAPH_API_KEY` and `STEPGRAPH_API_KEYS`.

task:
  _target_: stepgraph.pipelines.tasks.serve.Serve

serve:
  # One server can hold several models. Give each a name, and a model or an experiment file, as in
  # `{fast:winner.yaml,clone:qwen3_tts_1.7b_base}`.
  models: null
  # A model that nobody has used for this many seconds is unloaded. Its next request waits while it is loaded again.
  unload_after_s: null
  # This many processes parse requests and encode sound. `null` is one for each spare core, up to 8.
  front_ends: null
  # `true` prints a line of JSON on standard output for each request and each refusal.
  log_requests: true
  # The server listens on this address. For TLS, put a proxy in front.
  host: 127.0.0.1
  # The server listens on this port. 0 takes any free one.
  port: 8000
  # Web pages from other origins are refused unless they are listed here, as in `["https://example.org"]`.
  allowed_origins: []
  # On loopback, only local host names are answered, against DNS rebinding. List any name that your proxy passes on.
  allowed_hosts: []
  # A model that clones keeps its saved and uploaded voices in this folder.
  voices_dir: voices
  # These names stand for voices, as in `{alloy:vivian,narrator:ryan}`. OpenAI's names otherwise mean the default voice.
  aliases: null
  # This Whisper, a hub id or a folder, times the words for `word_timestamps`. Each front end loads its own on the CPU,
  # so choose a small one.
  asr: null
  # The server takes at most this many GB (10^9 bytes) of the device, CUDA's context included. Unless you set
  # `batch.rows`, this sets it: up to 512, or 4 for music and on a CPU. The cache's pool gets the rest, and what can't
  # fit is refused at the start. `null` is 8 for each model on a GPU, and no limit on a CPU.
  memory_gb: null
  # Once this many requests are running, new ones wait in a queue. `null` is timed at the start, as what 70% of the
  # device's time can play in real time. Batch sizes that are too slow for that are not used.
  max_streams: null
  # This many requests can wait in the queue, and further ones get status 429 at once. Music never waits.
  max_queue: 32
  # A request that has waited in the queue for this many seconds gets status 429.
  max_wait_s: 5
  # A text or its instructions may have this many characters. A longer one gets status 400.
  max_characters: 4096
  # All the `<break>` tags in one request or utterance may add up to this many seconds. More gets status 400.
  max_silence_s: 120
  # A request's body or a socket's message may have this many KiB. A larger one gets status 413.
  max_body_kb: 256
  # An uploaded recording or a `ref_audio` may have this many MiB. A larger one gets status 413.
  max_upload_mb: 25
  # The server keeps this many shared voices, and as many for each named API key. One more gets status 409.
  max_voices: 1000
  # A caller is dropped after this many seconds without its headers, or after stopping this long in the middle of
  # sending or reading.
  idle_s: 60
  # After SIGTERM or Ctrl-C, `/ready` fails for this many seconds while new requests are still taken. Give a load
  # balancer a few seconds here, so that a rolling upgrade drops no call.
  unready_s: 0
  # After `serve.unready_s`, new requests get status 503, and open streams have this many seconds to end. A second
  # signal ends them at once. The exit status is 0.
  drain_s: 25
  # If one frame takes more than this many seconds, `/health` fails and the server exits with status 1. The same happens
  # if an engine's thread dies, or fails three times running.
  stall_s: 30
