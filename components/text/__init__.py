"""Text for speech: its layout in a file, its sentences, and how long it takes to say."""
