"""Checks, times and cross-compiles the Triton backend. See ../triton-attention.md."""
