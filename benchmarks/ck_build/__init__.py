"""Our flash-attention CK build's CPU time against upstream's: see benchmarks/flash-attention.md."""
