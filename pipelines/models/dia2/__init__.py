"""Dia2: a script for two speakers to speech."""
