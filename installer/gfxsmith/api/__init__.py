"""The library: one module a command. It chains the stages, and never prints or exits."""
