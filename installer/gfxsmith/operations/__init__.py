"""One use case in each module. This is the only code that chains the stages."""
