"""Samplers and the state they keep on the device."""
