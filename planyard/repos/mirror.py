"""A home's bare mirrors: fetching, and pinning a ref to a commit."""

import hashlib
import os
import re
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pygit2
from cachetools import TTLCache, cached
from filelock import FileLock

from models.tables import Repo
from planyard.repos.git import RepoError, git
from planyard.repos.login import git_login
from planyard.repos.snapshot import Folder, inspect_folder, published_at, snapshot
from planyard.repos.sources import files_url, is_path
from planyard.repos.tree import Tree
from planyard.settings import Settings

_HEAD = "refs/origin/HEAD"
# Only heads and tags, so that pruning spares the pins. A glob for HEAD does not fail where it is unborn.
_REFSPECS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", f"+HEAD*:{_HEAD}*")
_FULL_HASH = re.compile(r"[0-9a-f]{40}")
_RECENT_PINS = 10_000
# An open mirror holds its packs' file descriptors.
_MOST_OPEN, _OPEN_SECONDS = 16, 60
# Serving a fetch runs nothing from the repository's own settings, so its owner does not matter.
_ANY_OWNER = "--upload-pack=git -c safe.directory='*' upload-pack"


@dataclass(frozen=True)
class Pin:
    commit: str
    root: str = ""
    snapshot: bool = False
    files_url: str | None = None


class Mirrors:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._recent: dict[tuple[object, ...], tuple[float, Pin]] = {}

    def pin(self, repo: Repo, ref: str | None, asked_seconds_ago: float, patience: float = -1) -> Pin:
        """Resolve `ref` by a fetch that began after the run was submitted. Runs submitted together share one."""
        asked_at, key = time.monotonic() - asked_seconds_ago, (repo.source, repo.credential_id, repo.forge, ref)

        def remembered() -> Pin | None:
            began, pin = self._recent.get(key, (asked_at, None))
            return pin if began >= asked_at else None

        if pin := remembered():
            return pin
        with self._locked(repo, patience) as mirror:
            if (pin := remembered()) is None:
                began, pin = time.monotonic(), self._resolve(mirror, repo, ref)
                _keep(mirror, pin.commit)
                if len(self._recent) >= _RECENT_PINS:
                    self._recent.clear()
                self._recent[key] = began, pin
        return pin

    def tree(self, repo: Repo, pin: Pin) -> Tree:
        """Fetches the commit if another home pinned it."""
        mirror = self._path(repo)
        if (repository := _holding(mirror, pin.commit)) is None:
            with self._locked(repo):
                if not _find(mirror, pin.commit) and not pin.snapshot:
                    self._fetch(mirror, repo, pin.commit)
                if not _find(mirror, pin.commit):
                    raise RepoError(f"The commit {pin.commit} is no longer in '{repo.name}'.", "commit_missing")
                _keep(mirror, pin.commit)
            repository = pygit2.Repository(mirror)
        # Eviction goes by this time.
        os.utime(mirror)
        return Tree(repository, pin.commit, pin.root, tuple(repo.paths), tuple(repo.exclude))

    def current_tree(self, repo: Repo, ref: str | None, max_age: float = 0) -> Tree:
        """For a request that waits: the ref as it was at most `max_age` seconds ago."""
        return self.tree(repo, self.pin(repo, ref or repo.default_ref, max_age))

    def check_access(self, repo: Repo) -> None:
        """Raises unless the source can be read. Downloads nothing."""
        if is_path(repo.source):
            inspect_folder(repo.source)
            return
        with self._locked(repo) as mirror, git_login(repo, self._settings) as login:
            git(mirror, "ls-remote", "--", repo.source, "HEAD", env=login, timeout=20)

    def _resolve(self, mirror: Path, repo: Repo, ref: str | None) -> Pin:
        folder = inspect_folder(repo.source) if is_path(repo.source) else None
        if folder and not folder.origin:
            if ref:
                raise RepoError(f"Unknown ref '{ref}': {folder.path} is not a git repository.", "unknown_ref")
            head = None
        else:
            self._fetch(mirror, repo, ref, folder)
            head = _find(mirror, ref or "HEAD")
        root = folder.root if folder else ""
        if folder and not folder.is_bare and not ref and (commit := snapshot(mirror, folder, head)):
            return Pin(commit, root, snapshot=True)
        if head:
            remote = published_at(folder, head) if folder else repo.source
            return Pin(head, root, files_url=remote and files_url(remote, repo.forge, head, root))
        if ref:
            raise RepoError(f"Unknown ref '{ref}': '{repo.name}' has no such branch, tag or commit.", "unknown_ref")
        raise RepoError(f"'{repo.name}' is empty or has no default branch. Give a ref.", "unknown_ref")

    def _fetch(self, mirror: Path, repo: Repo, ref: str | None, folder: Folder | None = None) -> None:
        source, options = repo.source, ["--quiet", "--no-tags", "--update-shallow", "--no-recurse-submodules"]
        if is_path(source):
            source = str((folder or inspect_folder(source)).origin or source)
            options.append(_ANY_OWNER)
        with git_login(repo, self._settings) as login:
            try:
                git(mirror, "fetch", *options, "--prune", "--", source, *_REFSPECS, env=login)
            except RepoError as error:
                message = f"Cannot fetch '{repo.name}'. {error} Check its source and credential."
                raise RepoError(message, transient=error.transient) from None
            if ref and _FULL_HASH.fullmatch(ref) and not _find(mirror, ref):
                # Most servers also give out a commit that no branch holds, such as a pull request's.
                with suppress(RepoError):
                    git(mirror, "fetch", *options, "--", source, ref, env=login)

    def _path(self, repo: Repo) -> Path:
        return mirror_path(self._settings, repo.source)

    @contextmanager
    def _locked(self, repo: Repo, patience: float = -1) -> Iterator[Path]:
        """Raises filelock's `Timeout` if another fetch takes longer than `patience`."""
        mirror = self._path(repo)
        with lock_of(mirror).acquire(timeout=patience):
            if not mirror.exists():
                draft = mirror.with_suffix(".new")
                shutil.rmtree(draft, ignore_errors=True)
                pygit2.init_repository(draft, bare=True)
                draft.rename(mirror)
            yield mirror


def mirror_path(settings: Settings, source: str) -> Path:
    return settings.home.folder("mirrors") / hashlib.sha256(source.encode()).hexdigest()[:20]


def lock_of(mirror: Path) -> FileLock:
    return FileLock(mirror.with_suffix(".lock"), poll_interval=0.01)


def _holding(mirror: Path, commit: str) -> pygit2.Repository | None:
    try:
        repository = _opened(mirror, (mirror / "HEAD").stat().st_mtime_ns)
    except FileNotFoundError:
        return None
    return repository if repository.odb.exists(commit) else None


@cached(TTLCache(_MOST_OPEN, _OPEN_SECONDS), lock=threading.Lock())
def _opened(mirror: Path, _made_at: int) -> pygit2.Repository:
    """Kept open between turns. `_made_at` tells a mirror from an earlier one in its place."""
    return pygit2.Repository(mirror)


def _find(mirror: Path, ref: str) -> str | None:
    if ref.startswith(("-", ":", "@")):
        return None
    repository = pygit2.Repository(mirror)
    # People also name a branch as they see it in their own clone.
    for name in (re.sub(r"^HEAD(?=$|[~^])", _HEAD, ref), ref.removeprefix("origin/")):
        with suppress(KeyError, ValueError, pygit2.GitError):
            return str(repository.revparse_single(name).peel(pygit2.Commit).id)
    return None


def _keep(mirror: Path, commit: str) -> None:
    """The ref keeps the commit through force pushes and garbage collection."""
    pygit2.Repository(mirror).references.create(f"refs/pins/{commit}", commit, force=True)
