"""Causal language models: text to text."""
