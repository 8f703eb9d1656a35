"""Finds or provides a compiler for gfx code."""
