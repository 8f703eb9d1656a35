"""Reads, writes and compares locks."""
