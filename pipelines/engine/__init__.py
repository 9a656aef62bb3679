"""Runs any model: scheduling, prefill and decode, output and streams. It knows no model family."""
