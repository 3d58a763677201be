"""What a repository's source may be."""

import re
from urllib.parse import urlsplit

from planyard.errors import Invalid

PROTOCOLS = ("https", "http", "ssh", "git", "file")
_SCP_LIKE = re.compile(r"(\w[\w.-]*@)?\w[\w.-]*:(?![:-]|//)\S+")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def is_path(source: str) -> bool:
    return source.startswith("/")


def is_url(source: str) -> bool:
    return (source.partition("://")[0] in PROTOCOLS and "://" in source) or bool(_SCP_LIKE.fullmatch(source))


def check_source(source: str) -> str:
    """Errors never quote the source, which may hold a password."""
    source = source.strip()
    if is_path(source):
        return source.rstrip("/") or "/"
    if not is_url(source) or not source.isprintable():
        raise Invalid("source: give a git URL (https, ssh, git or file) or an absolute path.")
    if "://" in source:
        try:
            parts = urlsplit(source)
        except ValueError:
            raise Invalid("source: this URL is malformed.") from None
        if parts.password or (parts.username and parts.scheme != "ssh") or parts.query:
            raise Invalid(
                "source: leave user names, passwords and tokens out of the URL. "
                "Store them with `planyard credentials add`, and name the credential here."
            )
        if parts.scheme != "file" and (not parts.hostname or parts.netloc.startswith("-")):
            raise Invalid("source: this URL has no host.")
    return source


def keeps_secrets(url: str) -> bool:
    """Whether a token sent to this URL stays off the open network."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return bool(parts.hostname) and (
        parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in _LOOPBACK)
    )
