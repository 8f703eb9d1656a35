"""Runs a small kernel's gfx instructions on the CPU, from its assembly text."""
