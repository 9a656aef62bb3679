defaults:
  - _self_
  - task: generate # generate, benchmark
  - graph: whole_step # eager, whole_step
  - cache: static # static
  - kernels: auto # auto, triton, torch
  - sampler: top_k # greedy, top_k, top_p
  - logger: wandb # wandb, none
  - pipeline: talker # brings its own model, codec and input keys
  - override hydra/job_logging: terminal

seed: 0
device: auto # auto, cpu, cuda, cuda:N
dtype: auto # bfloat16 on a GPU, float32 on a CPU
min_frames: null # null: the model's own
max_frames: null # null: the model's budget
batch:
  rows: 1 # requests that can run at once

hydra:
  job:
    name: stepgraph
    chdir: false
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}-${unique:}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}-${unique:}-sweep
  help:
    template: |
      stepgraph: autoregressive audio models, as fast as a GPU allows.

        stepgraph input.text="Hello, world" input.speaker=vivian
        stepgraph task=benchmark graph=eager

      == Groups (GROUP=OPTION) ==

      $APP_CONFIG_GROUPS
      == Keys (KEY=VALUE) ==

      input.text, input.text_file, input.speaker, input.language, input.instruct, input.stream_text,
      model.checkpoint, model.weights, cache.capacity, sampler.temperature, seed, device, dtype, min_frames, max_frames

      `--cfg job` prints every key with its value, and `--hydra-help` explains Hydra's own flags.
