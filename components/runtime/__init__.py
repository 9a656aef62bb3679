"""Devices, streams and per-row state."""
