"""The parts of an override, such as `+cache.window=8`, as the command takes it and a run's record keeps it."""


def key_of(override: str) -> str:
    """Return an override's key, without the sign that adds or deletes it."""
    return override.partition("=")[0].lstrip("+~")
