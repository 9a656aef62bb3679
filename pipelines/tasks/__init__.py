"""What the command does with a pipeline."""
