# @package _global_
# Answer callers over HTTP and WebSockets until a signal. It needs the `serve` extra.
# The API key, if any, is the environment's STEPGRAPH_API_KEY.
task:
  _target_: stepgraph.pipelines.tasks.serve.Serve

serve:
  host: 127.0.0.1
  port: 8000 # 0: any free one
  allowed_origins: [] # of other sites' pages, as in ["https://example.org"]
  allowed_hosts: [] # names that a proxy passes on; on loopback, no other is answered
  voices_dir: voices # for a Base checkpoint
  aliases: null # names for voices, as in {alloy:vivian}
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
  drain_s: 25 # for open streams, after SIGTERM
  stall_s: 30 # for one frame, before the process exits
