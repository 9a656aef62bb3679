# Dia2 1B is the smaller model for `pipeline=dialogue`.

defaults:
  - dia2_2b.yaml
  - _self_

checkpoint: nari-labs/Dia2-1B

dummy:
  checkpoint: nari-labs/Dia2-1B
  config:
    model:
      decoder: {n_layer: 30, n_embd: 1024}
      depformer: {n_layer: 3}
    runtime:
      weights_schedule: [0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2]
