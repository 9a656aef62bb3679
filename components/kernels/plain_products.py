"""`linear(x)` in plain PyTorch, and a CPU's quicker ways to it."""

import torch
import torch.nn.functional as F

from .base import Linear

INT8_BLOCK = 16  # inputs that torch's int8 kernel reads at once
LARGE_WEIGHT = 2**20  # values; below this, oneDNN's set-up costs more than it saves
LONG_CONVOLUTION = 128  # steps; from here on, copying each one's taps costs more than reordering the weight
HAS_ONEDNN = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()


def product(x: torch.Tensor, linear: Linear) -> torch.Tensor:
    weight = linear.weight if linear.scale is None else linear.weight * linear.scale[:, None]
    return F.linear(_with_taps(x, linear), weight.to(x.dtype), linear.bias)


def product_on_cpu(x: torch.Tensor, linear: Linear) -> torch.Tensor:
    """With int8 weights it is only as precise as bfloat16, for which alone torch has a quick kernel."""
    weight, bias, scale = linear.weight, linear.bias, linear.scale
    if scale is not None and linear.taps == 1 and linear.inputs % INT8_BLOCK == 0:
        ones = torch.ones_like(scale, dtype=torch.bfloat16)  # the true scales would be rounded
        y = torch._weight_int8pack_mm(x.flatten(0, 1).bfloat16().contiguous(), weight, ones)
        return (y * scale if bias is None else torch.addcmul(bias, y, scale)).to(x.dtype).unflatten(0, x.shape[:2])
    if HAS_ONEDNN and weight.dtype == torch.float32:
        if linear.taps > 1 and x.shape[1] >= LONG_CONVOLUTION:  # as images one high, with channels last
            taps = weight.view(linear.outputs, 1, linear.taps, -1).permute(0, 3, 1, 2)
            y = F.conv2d(x[:, None].permute(0, 3, 1, 2), taps, bias, dilation=(1, linear.dilation))
            return y[:, :, 0].mT.contiguous()
        if weight.numel() >= LARGE_WEIGHT:  # for a few tokens, `F.linear` keeps to one core on some CPUs
            return torch.ops.mkldnn._linear_pointwise(_with_taps(x, linear), weight, bias, "none", [], "")
    return product(x, linear)


def _with_taps(x: torch.Tensor, linear: Linear) -> torch.Tensor:
    if linear.taps == 1:
        return x
    return x.unfold(1, linear.left_context + 1, 1)[..., :: linear.dilation].transpose(2, 3).flatten(2)
