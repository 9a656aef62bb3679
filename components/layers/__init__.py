"""The decoder core that every model is built from."""
