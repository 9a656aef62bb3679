"""Magenta RealTime 2: a temporal transformer that reads the controls, and a depth stack that draws the codes."""
