"""Magenta RealTime 2: endless music that can be steered."""
