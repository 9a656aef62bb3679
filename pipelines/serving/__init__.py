"""`task=serve`: many callers on one pipeline, over HTTP and WebSockets."""
