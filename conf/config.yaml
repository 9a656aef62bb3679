defaults:
  - _self_
  - task: generate # generate, batch, play, benchmark, evaluate, info, voice, serve, load, report, workspace
  - graph: whole_step # eager, whole_step, per_stage, per_layer
  - cache: static # static, windowed, flash
  - kernels: auto # auto, triton, torch
  - sampler: top_k # greedy, top_k, top_p
  - logger: wandb # wandb, none
  - pipeline: talker # talker, dialogue, music, song, lm; each brings its own model, codec and input keys
  - experiment: null # a ready sweep: strategies, policies, caches, kernels, samplers, rows, offload; or acx
  - override hydra/job_logging: terminal

seed: 0
device: auto # auto, cpu, cuda, cuda:N, mps
dtype: auto # bfloat16 on a GPU, float32 on a CPU
min_frames: null # null: the model's own
max_frames: null # null: a budget, from the text or the model
batch:
  rows: null # requests or pieces of text that can run at once; null: 1, or up to 256 for a long text
profile: false # true: write a trace, and print the time of each stage

hydra:
  job:
    name: stepgraph
    chdir: false
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}-${unique:}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}-${unique:}-sweep
  callbacks:
    sweep: # fills in its own keys when a sweep starts
      _target_: stepgraph.cli.sweep.SweepCallback
      name: ${unique:}
      varies: []
      spared: []
  help:
    template: |
      stepgraph: autoregressive audio models, as fast as a GPU allows.

        stepgraph "Hello, world" input.speaker=vivian
        stepgraph task=info input.text_file=book.epub
        stepgraph input.text_file=book.epub output.path=book.m4b
        stepgraph input.text_file=book.epub input.chapters=2-5,8 experiment=acx 'task.retake=[12,40]'
        stepgraph task=batch task.requests_file=lines.csv task.output_dir=data
        stepgraph -m task=benchmark graph=eager,whole_step cache=static,flash
        stepgraph -m task=evaluate model.quantize=null,int8
        stepgraph pipeline=dialogue input.text="[S1] Ready? [S2] Ready."
        stepgraph pipeline=music input.prompt="disco funk" 'input.notes=[60,64,67]'
        stepgraph pipeline=song input.style="English, folk, guitar" input.lyrics_file=lyrics.txt
        stepgraph pipeline=lm input.text="Why is the sky blue?"
        stepgraph task=serve serve.port=8000

      == Groups (GROUP=OPTION) ==

      $APP_CONFIG_GROUPS
      == Keys (KEY=VALUE) ==

      input.text, input.text_file, input.speaker, input.language, input.instruct, input.stream_text, input.chat,
      input.ref_audio, input.ref_text, input.xvector_only, input.voice, output.path, output.sample_rate,
      input.lexicon, output.speed, output.loudness, output.bitrate, task.asr, task.requests_file, task.output_dir,
      input.normalize,
      input.chapters, input.cast, output.split, output.peak, output.seconds, task.retake, task.takes, task.bad_rows,
      input.prefix_audio_1, input.prefix_words_1, input.include_prefix, guidance.scale, guidance.filter_k,
      input.prompt, input.blend, input.notes, input.drums, input.midi_file, input.schedule, guidance.style,
      input.style, input.lyrics, input.abc_file, score.mode, flow.steps, pipeline.low_memory,
      model.checkpoint, model.weights, model.quantize, graph.resident_gb, cache.capacity, cache.window, sampler.temperature,
      task.prompts_file, task.runs, serve.host, serve.memory_gb, batch.rows, profile, seed, device, dtype, min_frames, max_frames

      `--cfg job` prints every key with its value, and `--hydra-help` explains Hydra's own flags.
