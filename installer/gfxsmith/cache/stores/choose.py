"""From what the user typed to a store."""

from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

from gfxsmith.cache.stores.base import Store
from gfxsmith.cache.stores.folder import FolderStore
from gfxsmith.cache.stores.http import HttpStore
from gfxsmith.errors import UsageError
from gfxsmith.events import Caution, Sink
from gfxsmith.net import is_secure
from gfxsmith.redact import redact

TOKEN_VARIABLE = "GFXSMITH_CACHE_TOKEN"
_FORMS = "give a folder, https://HOST/PATH or s3://BUCKET/PREFIX"


def needs_network(url: str) -> bool:
    return "://" in url and not url.lower().startswith("file:")


def open_store(
    url: str,
    environ: Mapping[str, str],
    emit: Sink,
    *,
    must_exist: bool = False,
    is_named: bool = True,
) -> Store:
    """It does not look yet whether the store is there.

    One that the user has not named comes from a project's file, and gets no token.
    """
    if "://" not in url:
        return FolderStore(Path(url), must_exist=must_exist)
    try:
        parts = urlsplit(url)
        plain = parts.port != 0 and not (parts.query or parts.fragment)
    except ValueError:
        hint = f"{_FORMS}; escape a password, or keep it in ~/.netrc"
        raise UsageError("the shared cache's address is not a URL", hint=hint) from None
    match parts.scheme if plain else None:
        case "file" if parts.netloc in ("", "localhost"):
            return FolderStore(Path(unquote(parts.path)), must_exist=must_exist)
        case "http" | "https" if parts.hostname:
            return HttpStore(url, _token(url, environ, is_named, emit), emit)
        case "s3" if parts.hostname and "@" not in parts.netloc:
            return _s3(url, environ, emit)
    raise UsageError(f"{redact(url)} cannot be a shared cache", hint=_FORMS)


def _token(url: str, environ: Mapping[str, str], is_named: bool, emit: Sink) -> str | None:
    token = environ.get(TOKEN_VARIABLE, "").strip()
    # A header that is refused would be quoted, token and all.
    if not (token.isascii() and token.isprintable()):
        raise UsageError(f"{TOKEN_VARIABLE} holds characters that no token has", hint="check it")
    if token and not (is_named and is_secure(url)):
        fix = "name it with --cache or GFXSMITH_CACHE" if is_secure(url) else "use https"
        emit(Caution(f"{TOKEN_VARIABLE} is not sent to the shared cache {redact(url)}: {fix}"))
        token = ""
    return token or (None if is_named or is_secure(url) or urlsplit(url).username else "")


def _s3(url: str, environ: Mapping[str, str], emit: Sink) -> Store:
    try:
        from gfxsmith.cache.stores.s3 import S3Store
    except ModuleNotFoundError as error:
        raise UsageError(
            f"a cache in S3 needs {error.name}, which is not installed",
            hint='install gfxsmith with its extra: "gfxsmith[s3]"',
        ) from error
    return S3Store(url, environ, emit)
