"""Codecs: frames of codes to sound."""
