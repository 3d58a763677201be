"""One commit as the model may see it. Every read goes through here, so no tool can skip the rules."""

import posixpath
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pygit2
from cachetools import LRUCache, cached
from pathspec import GitIgnoreSpec
from pygit2.enums import FileMode

from models.conversation import PathKind
from planyard.repos.secrets import is_secret_file, mask

MAX_FILE_BYTES = 5 * 1024**2
CACHED_FILES, _CACHED_TEXT_BYTES = 400_000, 16 * 1024**2
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_NOT_FILES = {
    FileMode.LINK: "is a symbolic link, and links are not followed",
    FileMode.COMMIT: "is a submodule, whose files are in another repository and cannot be read",
}

# By default libgit2 maps packs whole, so reading a large commit would keep all of them in memory.
pygit2.settings.mwindow_size, pygit2.settings.mwindow_mapped_limit = 8 * 1024**2, 128 * 1024**2


class Unreadable(Exception):
    """Its text completes a sentence that starts with the path."""


@dataclass(frozen=True, slots=True)
class File:
    id: pygit2.Oid
    mode: int
    is_secret: bool


class Tree:
    def __init__(
        self,
        repository: pygit2.Repository,
        commit: str,
        root: str = "",
        paths: tuple[str, ...] = (),
        exclude: tuple[str, ...] = (),
    ) -> None:
        self._repository, self.commit = repository, commit
        self._root, self._paths, self._exclude = root, paths, exclude
        self.mirror = Path(repository.path)
        # Trees with equal keys show the same files.
        self.key = (self.mirror, commit, root, paths, exclude)

    @cached_property
    def files(self) -> dict[str, File]:
        """By path, in order. Secret files are here, so that a plan cannot claim to create one that exists."""
        return _listing(self)

    def under(self, path: str = "") -> list[str]:
        """The files at or below `path`, without the secret ones."""
        prefix = f"{path}/" if path else ""
        return [
            name
            for name, file in self.files.items()
            if not file.is_secret and (name.startswith(prefix) or name == path)
        ]

    def visible_path(self, raw: bytes) -> str | None:
        """A path from the top of the commit, as the model would be shown it, if it would be."""
        whole, prefix = _printable(raw.decode(errors="backslashreplace")), self._root and f"{self._root}/"
        path = whole.removeprefix(prefix)
        return path if whole.startswith(prefix) and self._in_scope(path) and not is_secret_file(whole) else None

    def normalise(self, path: str) -> str:
        if path in self.files:
            return path
        normal = posixpath.normpath(_printable(path.strip())) if path.strip() else "."
        return "" if normal in (".", "/") else normal

    def kind(self, path: str) -> PathKind:
        if path in self.files:
            try:
                self.data(path)
            except Unreadable:
                return "unreadable"
            return "file"
        if not path or any(name.startswith(f"{path}/") for name in self.files):
            return "folder"
        escapes = path.startswith("/") or not {"..", ".git"}.isdisjoint(path.split("/"))
        if escapes or self._file_above(path) or not self._in_scope(path):
            return "forbidden"
        return "missing"

    def data(self, path: str) -> bytes:
        """A text file's bytes, not yet masked."""
        blob = self.blob(path)
        if (size := self.size(path)) > MAX_FILE_BYTES:
            raise Unreadable(f"is too large to read ({size:,} bytes)")
        data: bytes = self._repository.odb.read(blob)[1]
        if b"\0" in data[:8000]:
            raise Unreadable(f"is a binary file ({size:,} bytes)")
        if data.startswith(_LFS_POINTER):
            raise Unreadable("is stored in Git LFS, and cannot be read")
        return data

    def blob(self, path: str) -> pygit2.Oid:
        """Raises if the path may not be read, so what is remembered by blob cannot be had under another name."""
        file = self.files.get(path)
        if file is None:
            raise Unreadable(self._why_absent(path))
        if file.is_secret:
            raise Unreadable("is withheld, because such files hold secrets")
        if file.mode in _NOT_FILES:
            raise Unreadable(_NOT_FILES[FileMode(file.mode)])
        return file.id

    def size(self, path: str) -> int:
        file = self.files[path]
        return 0 if file.mode in _NOT_FILES else int(self._repository.odb.read_header(file.id)[1])

    def text(self, path: str) -> str:
        return mask(self.data(path).decode("utf-8-sig", errors="replace"))

    def lines(self, path: str) -> tuple[str, ...]:
        """Masked, and numbered as git and editors number them."""
        return _lines(self, path)

    def _why_absent(self, path: str) -> str:
        if above := self._file_above(path):
            return f"is inside {above}, which {_NOT_FILES.get(FileMode(self.files[above].mode), 'is a file')}"
        match self.kind(path):
            case "folder":
                return "is a folder; use list_files"
            case "forbidden":
                return "is outside this repository; paths are relative to its top"
        namesakes = [name for name in self.under() if posixpath.basename(name) == posixpath.basename(path)]
        return "does not exist" + (f"; the same name is at {', '.join(namesakes[:5])}" if namesakes else "")

    def _file_above(self, path: str) -> str | None:
        while (path := path.rpartition("/")[0]) and path not in self.files:
            pass
        return path or None

    def _in_scope(self, path: str) -> bool:
        included, excluded = self._specs
        return (not self._paths or included.match_file(path)) and not (self._exclude and excluded.match_file(path))

    @cached_property
    def _specs(self) -> tuple[GitIgnoreSpec, GitIgnoreSpec]:
        # `paths` are anchored at the top: `api` must not also bring in `billing/api`.
        anchored = [f"/{path.strip('/')}" if path.strip("/.") else "*" for path in self._paths]
        return GitIgnoreSpec.from_lines(anchored), GitIgnoreSpec.from_lines(self._exclude)

    def _list(self) -> dict[str, File]:
        top = self._repository[self.commit].peel(pygit2.Tree)
        if self._root:
            if self._root not in top or not isinstance(below := top[self._root], pygit2.Tree):
                return {}
            top = below
        # Judged by the whole path, since the root itself may be a folder of secrets.
        return {
            path: File(entry.id, entry.filemode, is_secret_file(f"{self._root}/{path}"))
            for path, entry in sorted(_walk(top), key=lambda found: found[0])
            if self._in_scope(path)
        }


@cached(LRUCache(CACHED_FILES, getsizeof=len), key=lambda tree: tree.key, condition=threading.Condition())
def _listing(tree: Tree) -> dict[str, File]:
    return tree._list()


@cached(
    LRUCache(_CACHED_TEXT_BYTES, getsizeof=lambda lines: sum(map(len, lines)) + 60 * len(lines) + 200),
    key=Tree.blob,
    lock=threading.Lock(),
)
def _lines(tree: Tree, path: str) -> tuple[str, ...]:
    text = tree.text(path)
    return tuple(line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")) if text else ()


def _walk(top: pygit2.Tree) -> Iterator[tuple[str, pygit2.Object]]:
    pending = [("", top)]
    while pending:
        prefix, tree = pending.pop()
        for entry in tree:
            path = prefix + _printable((entry.raw_name or b"").decode(errors="backslashreplace"))
            if isinstance(entry, pygit2.Tree):
                pending.append((f"{path}/", entry))
            else:
                yield path, entry


def _printable(name: str) -> str:
    """Odd bytes in a name are spelt out, so that the model can repeat it and a listing keeps its lines."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), name)
