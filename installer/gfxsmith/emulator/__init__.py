"""Runs the smoke kernel's gfx code on the CPU."""
