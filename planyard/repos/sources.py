"""What a repository's source may be."""

import re
from urllib.parse import quote, urlsplit

from planyard.errors import Invalid

PROTOCOLS = ("https", "http", "ssh", "git", "file")
_SCP_LIKE = re.compile(r"(\w[\w.-]*@)?\w[\w.-]*:(?![:-]|//)\S+")
_REMOTE = re.compile(r"(?:(\w+)://)?(?:[^@/]*@)?([\w.-]+)(:\d+(?=/))?[:/]+([\w./~-]+?)(?:\.git)?/?")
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


def name_for(source: str) -> str:
    last = re.split("[/:]", source.rstrip("/"))[-1].removesuffix(".git")
    return re.sub(r"[^A-Za-z0-9._-]+", "-", last).strip("._-")[:60] or "repo"


def files_url(remote: str, forge: str | None, commit: str, root: str) -> str | None:
    """Where GitHub or GitLab shows a commit's files, if `remote` is on either."""
    if not is_url(remote) or not (found := _REMOTE.fullmatch(remote)):
        return None
    scheme, host, port, path = found.groups()
    forge = forge or next((name for name in ("github", "gitlab") if name in host.lower()), None)
    if forge is None:
        return None
    # An SSH port says nothing of the web server's.
    site = f"{scheme}://{host}{port or ''}" if scheme in ("http", "https") else f"https://{host.removeprefix('ssh.')}"
    return f"{site}/{path}/{'-/' * (forge == 'gitlab')}blob/{commit}/{quote(root, errors='replace')}".rstrip("/") + "/"


def home_of(remote: str) -> str | None:
    """`host/owner/name`, the same for a repository's web, https and SSH addresses."""
    found = _REMOTE.fullmatch(remote) if is_url(remote) else None
    return f"{found[2].removeprefix('ssh.')}/{found[4]}".lower() if found else None


def keeps_secrets(url: str) -> bool:
    """Whether a token sent to this URL stays off the open network."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return bool(parts.hostname) and (
        parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in _LOOPBACK)
    )
