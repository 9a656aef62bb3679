"""Sound on the host: files in and out, rates and silence."""
