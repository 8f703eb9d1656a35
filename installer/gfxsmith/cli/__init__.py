"""The command line: one module per command, each a thin layer over `operations`."""
