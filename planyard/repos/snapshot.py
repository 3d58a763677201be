"""Local folders, and committing what is on disk to the mirror without writing to the folder."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pygit2

from planyard.repos.git import RepoError, git

MAX_FILES = 200_000
MAX_BYTES = 2 * 1024**3

# A fixed author and date give the same files the same commit, and so the same prompt cache.
_AUTHOR = pygit2.Signature("Planyard", "planyard@localhost", 0, 0)

# Opening a repository with libgit2 runs none of its hooks or filters, so its owner does not matter.
pygit2.settings.owner_validation = False


@dataclass(frozen=True)
class Folder:
    path: Path
    # Where its history is, if it has any: the top of its work tree, or itself when bare.
    origin: Path | None = None
    root: str = ""
    is_bare: bool = False
    # What its owner ignores without saying so in a .gitignore.
    private_ignores: bytes = b""


def inspect_folder(source: str) -> Folder:
    path = Path(source).resolve()
    if not path.is_dir() or not os.access(path, os.R_OK | os.X_OK):
        raise RepoError(f"{source} is not a folder that the worker can read.")
    found = pygit2.discover_repository(path)
    if found is None:
        return Folder(path)
    repository = pygit2.Repository(found)
    if repository.is_bare or Path(found).resolve() == path:
        return Folder(path, Path(found), is_bare=True) if Path(found).resolve() == path else Folder(path)
    top = Path(repository.workdir).resolve()
    root = "" if top == path else path.relative_to(top).as_posix()
    if root and repository.path_is_ignored(f"{root}/"):
        return Folder(path)
    return Folder(path, top, root, private_ignores=_private_ignores(repository))


def snapshot(mirror: Path, folder: Folder, head: str | None) -> str | None:
    """The commit of the files on disk, or None if they are just those of `head`. Hold the mirror's lock."""
    top = folder.origin or folder.path
    (mirror / "info").mkdir(exist_ok=True)
    (mirror / "info" / "exclude").write_bytes(folder.private_ignores)
    # The lock is ours, so any that git left belongs to a process that was killed.
    (mirror / "index.lock").unlink(missing_ok=True)

    def run(*arguments: str, tolerate: int = 0) -> bytes:
        return git(mirror, *arguments, env={"GIT_WORK_TREE": str(top)}, cwd=top, tolerate=tolerate)

    # Starting from `head` keeps files that are tracked though ignored, and drops newly ignored ones.
    run("read-tree", *(["--reset", head] if head else ["--empty"]))
    scope = folder.root or "."
    _refuse_if_huge(top, run("ls-files", "-z", "--others", "--exclude-standard", "--", scope))
    # Exit 1: it skipped an unreadable file, or a nested repository with no commit.
    run("add", "--all", "--ignore-errors", "--", scope, tolerate=1)
    tree = pygit2.Oid(hex=run("write-tree").decode().strip())

    repository = pygit2.Repository(mirror)
    parents = [repository[head].peel(pygit2.Commit)] if head else []
    if parents and parents[0].tree_id == tree:
        return None
    message = "Snapshot of uncommitted files"
    return str(repository.create_commit(None, _AUTHOR, _AUTHOR, message, tree, [parent.id for parent in parents]))


def published_at(folder: Folder, commit: str) -> str | None:
    """The folder's `origin`, if it has been seen to hold this commit."""
    repository = pygit2.Repository(folder.origin)
    with suppress(KeyError, ValueError, pygit2.GitError):
        for name in repository.references:
            if name.startswith("refs/remotes/origin/"):
                tip = repository.references[name].peel(pygit2.Commit).id
                if str(tip) == commit or repository.descendant_of(tip, commit):
                    return repository.remotes["origin"].url
    return None


def _private_ignores(repository: pygit2.Repository) -> bytes:
    git_dir = Path(repository.path)
    if (git_dir / "commondir").is_file():
        git_dir /= (git_dir / "commondir").read_text().strip()
    files = [git_dir / "info" / "exclude"]
    if "core.excludesFile" in repository.config and (named := repository.config["core.excludesFile"]):
        files.insert(0, Path(repository.workdir, Path(named).expanduser()))
    return b"\n".join(file.read_bytes() for file in files if file.is_file())


def _refuse_if_huge(top: Path, listing: bytes) -> None:
    names = listing.split(b"\0")[:-1]
    if len(names) > MAX_FILES or sum((top / os.fsdecode(name)).lstat().st_size for name in names) > MAX_BYTES:
        raise RepoError(
            f"{top} has more than {MAX_FILES:,} uncommitted files or {MAX_BYTES >> 30} GB of them. "
            "Name the project's own folder, add to its .gitignore, or give a ref."
        )
