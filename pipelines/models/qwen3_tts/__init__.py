"""Qwen3-TTS: a talker that draws each frame's first code, and a depth predictor that draws the others."""
