"""The server's processes: a supervisor, an engine for each model, and the front ends that answer callers."""
