"""Books and data sets: jobs with no live listener, which keep the batch full, redo what is bad, and resume."""
