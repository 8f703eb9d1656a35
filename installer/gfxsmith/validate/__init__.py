"""Proof that an environment works, level by level."""
