"""Kyutai's Pocket TTS: a small transformer, and a flow head that makes a continuous latent for each frame."""
