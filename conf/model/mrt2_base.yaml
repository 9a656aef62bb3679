defaults:
  - mrt2_small.yaml
  - _self_

size: mrt2_base
