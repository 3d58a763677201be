"""Handing a credential to git through its environment, so that it is in no URL, command line or log."""

import shlex
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx2
import jwt

from models.tables import Credential, Repo
from planyard.repos.credentials import reveal
from planyard.repos.git import RepoError
from planyard.settings import Settings

_HELPER = '!f() { printf "username=%s\\npassword=%s\\n" "$GIT_LOGIN_NAME" "$GIT_LOGIN_SECRET"; }; f'


@contextmanager
def git_login(repo: Repo, settings: Settings) -> Iterator[dict[str, str]]:
    """Variables for a git command. With no credential there are none, and git's own helpers serve."""
    credential = repo.credential
    if credential is None:
        yield {}
    elif credential.kind == "ssh_key":
        folder = settings.home.folder("ssh")
        with tempfile.NamedTemporaryFile("w", dir=folder) as key_file:
            key_file.write(reveal(credential, settings))
            key_file.flush()
            options = ("IdentitiesOnly=yes", "BatchMode=yes", "StrictHostKeyChecking=accept-new")
            known_hosts = f'UserKnownHostsFile="{folder / "known_hosts"}" ~/.ssh/known_hosts'
            flags = [f"-o{option}" for option in (*options, known_hosts)]
            yield {"GIT_SSH_COMMAND": shlex.join(["ssh", "-i", key_file.name, *flags])}
    else:
        secret = reveal(credential, settings)
        origin = urlsplit(repo.source)
        yield {
            "GIT_LOGIN_NAME": credential.username or "x-access-token",
            "GIT_LOGIN_SECRET": secret if credential.kind == "token" else _app_token(credential, secret),
            # The empty value switches off the user's helpers, which would store the token. Ours answers
            # for this host only, so that a redirect cannot take the token elsewhere.
            "GIT_CONFIG_COUNT": "2",
            "GIT_CONFIG_KEY_0": "credential.helper",
            "GIT_CONFIG_VALUE_0": "",
            "GIT_CONFIG_KEY_1": f"credential.{origin.scheme}://{origin.netloc}.helper",
            "GIT_CONFIG_VALUE_1": _HELPER,
        }


def app_proof(app_id: str, private_key: str) -> str:
    """What a GitHub App signs to ask for a token."""
    now = int(time.time())
    try:
        key = jwt.Key.load(private_key, "RS256")
        return jwt.encode({"iat": now - 60, "exp": now + 300, "iss": app_id}, key, "RS256")
    except jwt.PyJWTError, ValueError, TypeError:
        raise RepoError(f"The private key of the GitHub App {app_id} is not a usable RSA key.") from None


def _app_token(credential: Credential, private_key: str) -> str:
    """A GitHub App's installation token, narrowed to reading code."""
    proof = app_proof(credential.app_id or "", private_key)
    base = (credential.api_url or "https://api.github.com").rstrip("/")
    failed = f"The GitHub App '{credential.name}' could not get a token"
    try:
        response = httpx2.post(
            f"{base}/app/installations/{credential.installation_id}/access_tokens",
            headers={"Authorization": f"Bearer {proof}", "Accept": "application/vnd.github+json"},
            json={"permissions": {"contents": "read"}},
            timeout=30,
        )
    except httpx2.HTTPError as error:
        raise RepoError(f"{failed}: {type(error).__name__}.", transient=True) from None
    if not response.is_success:
        raise RepoError(
            f"{failed}: HTTP {response.status_code}. Check its app id, installation id and key.",
            transient=response.is_server_error,
        )
    return str(response.json()["token"])
