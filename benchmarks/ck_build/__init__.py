"""The CPU time of our flash-attention CK build against upstream's. See benchmarks/flash-attention.md."""
