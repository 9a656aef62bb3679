"""YuE2: style and lyrics to a song."""
