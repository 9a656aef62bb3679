"""`python -m docs.generate` writes the reference pages that come from the configs, the docstrings and the schema."""
