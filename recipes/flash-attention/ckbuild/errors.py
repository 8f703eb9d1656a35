"""The two ways in which the hook gives up."""


class CannotBuild(Exception):
    """No builder can make a wheel that is safe to use."""

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(message)
        self.hint = hint


class Unrecognized(Exception):
    """The source has a shape that the fast path does not know. Upstream's way may still work."""
