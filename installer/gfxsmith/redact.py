"""Keeps credentials out of logs and messages."""

import re

_USER_INFO = re.compile(r"(?<=://)[^/@\s]+@")


def redact(text: str) -> str:
    """Hide the user and password of every URL in the text."""
    return _USER_INFO.sub("****@", text)
