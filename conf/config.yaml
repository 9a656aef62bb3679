defaults:
  - _self_
  # The task is what the command does.
  - task: generate
  # The graph policy says how much of a frame one CUDA graph holds. Every policy gives the same tokens.
  - graph: whole_step
  # The cache holds the keys and values of the positions that the model attends to.
  - cache: static
  # The kernels are the code that runs the model's layers.
  - kernels: auto
  # The sampler draws each code from the model's logits. It applies the penalty, the temperature, top-k and top-p in
  # that order.
  - sampler: top_k
  # The logger is where a run is recorded, beside its own folder.
  - logger: wandb
  # The pipeline is the kind of output. Each brings its own model, codec and `input` keys.
  - pipeline: talker
  # An experiment is a ready-made set of overrides. Give one of these names, or the path of a YAML file such as a
  # sweep's `winner.yaml`. The sweeps among them need no `-m`, and take further overrides.
  - experiment: null
  - override hydra/job_logging: terminal

# The seed of the sampling is from 0 to 2^64 - 1.
seed: 0
# The model runs on `cpu`, `cuda`, `cuda:N`, or `mps` for an Apple GPU, which has not been tried. `auto` takes an NVIDIA
# card, or else the CPU. It passes over a card that the installed torch has no kernels for, and says so.
device: auto
# The model computes in `bfloat16` or `float32`. `auto` is `bfloat16` on a GPU, and `float32` on a CPU, on `mps` and on
# cards before Ampere. `float32` covers the codec too, and never uses TF32. `float16` is refused, since the models are
# reported to overflow in it.
dtype: auto
# The model may not end until this many frames exist. `null` takes the model's own minimum, which is 2 for Qwen3-TTS and
# 200 (8 seconds) for a song.
min_frames: null
# The output has at most this many frames, which are tokens for a language model. `null` takes a budget from the text or
# the model: 250 frames (10 seconds) of music, 9,000 (6 minutes) for a song, and a language model's `max_new_tokens` or
# else 1,024.
max_frames: null
batch:
  # Up to this many requests, or pieces of a long text, run at once. The limit is 1,024, and a song takes only 1. `null`
  # is 1, or 8 in an evaluation. A long text or a data set then takes up to 512, as many as fit in a quarter of the
  # card, or 4 on a CPU.
  rows: null
# `true` runs two more requests, to print the time of each stage of a frame and to write `trace.json`.
profile: false

hydra:
  job:
    name: stepgraph
    # `true` makes the run's folder the working directory. Paths that you give are still from where you typed the
    # command.
    chdir: false
  run:
    # A run writes its files into this folder.
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}-${unique:}
  sweep:
    # A sweep writes its report, and a folder for each job, into this folder. Run again with the same folder, it skips
    # the jobs that have finished.
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}-${unique:}-sweep
  callbacks:
    # The callback fills in its own keys when a sweep starts.
    sweep:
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
      == Common keys (KEY=VALUE) ==

      input.text, input.text_file    the text to say, or the file that holds it
      input.speaker, input.language  a built-in voice and its language; task=info lists them
      input.ref_audio                a recording whose voice is cloned
      output.path                    the file to write, such as speech.mp3
      model.checkpoint               a hub id or a folder, in place of the model's default
      model.quantize=int8            less memory, and often more speed
      seed, device, batch.rows       the sampling's seed, the device, and how many requests run at once

      `--cfg job` prints every key with its value, and `--hydra-help` explains Hydra's own flags.
      The manual's reference, docs/reference/keys.md, says what each group, option and key means.
