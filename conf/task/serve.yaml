# @package _global_
# Answer callers over HTTP and WebSockets until a signal. It needs the `serve` extra.
# The API keys, if any, are the environment's STEPGRAPH_API_KEY and STEPGRAPH_API_KEYS.
task:
  _target_: stepgraph.pipelines.tasks.serve.Serve

serve:
  models: null # several, each a model or an experiment file, as in {fast:winner.yaml,clone:qwen3_tts_1.7b_base}
  unload_after_s: null # frees a model that nobody has used for so long; its next request loads it again
  front_ends: null # processes that parse and encode; null: one for each spare core, up to 8
  log_requests: true # a line of JSON on standard output for each request and each refusal
  host: 127.0.0.1
  port: 8000 # 0: any free one
  allowed_origins: [] # of other sites' pages, as in ["https://example.org"]
  allowed_hosts: [] # names that a proxy passes on; on loopback, no other is answered
  voices_dir: voices # for a Base checkpoint
  aliases: null # names for voices, as in {alloy:vivian}
  asr: null # a Whisper, as a hub id or a folder, that times the words of a whole response; each front end runs one on the CPU
  memory_gb: null # sets batch.rows where that is null; null: 8 on a GPU, and no limit on a CPU
  max_streams: null # null: what the device plays in real time, as timed at the start
  max_queue: 32 # requests that wait for a row
  max_wait_s: 5 # of each
  max_characters: 4096
  max_silence_s: 120 # of all the breaks in one text
  max_body_kb: 256
  max_upload_mb: 25
  max_voices: 1000
  idle_s: 60 # for a caller who neither sends nor reads
  unready_s: 0 # after SIGTERM, for which /ready fails while new requests are still taken
  drain_s: 25 # for open streams, after that
  stall_s: 30 # for one frame, before the process exits
