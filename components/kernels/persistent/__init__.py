"""One kernel that stays on the card for a whole backbone or depth loop. `kernel.py` says how it works."""
