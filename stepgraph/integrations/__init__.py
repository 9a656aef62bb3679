"""Speech for voice-agent frameworks, from a running server. Each module needs the extra of its name."""
