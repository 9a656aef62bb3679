"""Dia2: a backbone that paces the words and draws each step's first code, and a depth stack for the others."""
