"""The one path for text. Any text, whole or still arriving, becomes pieces with spans in it, and pauses."""
