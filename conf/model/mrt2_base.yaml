# Magenta RealTime 2 base is the larger model for `pipeline=music`.

defaults:
  - mrt2_small.yaml
  - _self_

size: mrt2_base
