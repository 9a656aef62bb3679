"""OpenBMB's VoxCPM2, which draws continuous latents with a diffusion head."""
