"""Scripts that run under another Python, and import nothing of gfxsmith."""
