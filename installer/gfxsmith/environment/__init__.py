"""Inspects environments, and changes them atomically."""
