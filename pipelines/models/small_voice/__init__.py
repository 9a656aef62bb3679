"""The small voice: a 10 MB CSM that comes with the package, and says simple sentences of 89 words."""
