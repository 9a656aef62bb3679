"""Where a run's record goes: its folder and W&B."""
