"""Turns a request into a plan. It starts no process and uses no network."""
