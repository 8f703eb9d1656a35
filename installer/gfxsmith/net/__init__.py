"""The only package that speaks HTTP: timeouts, retries, resumption, hashes and offline mode."""

from gfxsmith.net.client import Net
from gfxsmith.net.failures import NETWORK_HINT, OFFLINE_HINT, HttpError, hint_for
from gfxsmith.net.variables import Tls, for_git, for_uv, is_secure

__all__ = [
    "NETWORK_HINT",
    "OFFLINE_HINT",
    "HttpError",
    "Net",
    "Tls",
    "for_git",
    "for_uv",
    "hint_for",
    "is_secure",
]
