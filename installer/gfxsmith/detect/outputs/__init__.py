"""Readers for what the vendor tools print. Each yields nothing for the output of another."""
