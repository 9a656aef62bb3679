"""Books, data sets and evaluations: jobs with no live listener, which keep the rows full, retry and resume."""
