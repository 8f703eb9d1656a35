"""Turns one recipe into one wheel."""
