"""Checkpoints, configs, tokenizers and text files."""
