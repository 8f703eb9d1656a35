"""The CPU time of our flash-attention CK build against upstream's. See docs/build-speed.md."""
