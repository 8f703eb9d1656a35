"""A project that was written for CUDA: its files, their translation, and its extensions."""
