"""Hydra configuration: a folder per group, a file per option."""
