"""The model families, each in one place."""
