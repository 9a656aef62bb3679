"""The readers of document formats. Each gives `Prose`, and leaves out only what is surely not prose."""
