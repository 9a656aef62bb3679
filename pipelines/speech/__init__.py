"""What all text-to-speech models share: requests, voices, long text and endings. It knows no model family."""
