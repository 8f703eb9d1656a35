"""Scripts that run by path in a child, under any Python. They import nothing of gfxsmith."""
