"""The decoder core, and the model families built on it."""
