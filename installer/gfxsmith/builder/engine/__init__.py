"""Compile units to objects: batched, cached, and scheduled within a budget."""
