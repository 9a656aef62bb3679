"""YuE2: a language model that writes a score and a song's codes, and a flow that turns those into latents."""
