"""A commit's index: the segments that hold its blobs, which are kept in its mirror and shared between commits."""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import numpy as np
from cachetools import LRUCache, cached
from filelock import FileLock

from planyard.repos.ranking.paths import Paths, is_generated
from planyard.repos.ranking.segment import NO_INTS, Ints, Segment, build_segment
from planyard.repos.tree import CACHED_FILES, Tree, Unreadable

# Change the number whenever terms, chunks or masking change, and old segments are left to be evicted.
FOLDER = "index-2"
# Building a segment takes about 15 times its text in memory.
_SEGMENT_BYTES = 24 * 1024**2
_LARGEST_SOURCE, _LARGEST_TEXT = 1024**2, 100 * 1024
# Each commit adds a small segment. Past this many, they are rebuilt as one.
_SMALL_BLOBS, _MOST_SMALL = 200, 12


class Index:
    def __init__(self, tree: Tree) -> None:
        self.paths = Paths(tree.under())
        # Where copies share a blob, its words count for the likeliest of them.
        likeliest_last = np.argsort(self.paths.prior, kind="stable").tolist()
        file_of = {str(tree.files[self.paths.names[file]].id): file for file in likeliest_last}
        self._segments: list[tuple[Segment, int]] = []
        files, lines, lengths, imports = [NO_INTS], [NO_INTS], [np.zeros(0)], []
        for segment in _segments_for(tree, self.paths, file_of):
            owners = np.array([file_of.pop(blob, -1) for blob in segment.blobs], np.int64)
            self._segments.append((segment, sum(map(len, files))))
            files.append(owners[segment.chunk_blobs])
            lines.append(segment.chunk_lines)
            lengths.append(segment.chunk_lengths.astype(float))
            imports += [
                (file, names) for file, names in zip(owners.tolist(), segment.imports, strict=True) if file >= 0
            ]
        # A chunk's file is -1 if its blob is not in this commit.
        self.chunk_files, self.chunk_lines = np.concatenate(files), np.concatenate(lines)
        self.chunk_lengths = np.concatenate(lengths)
        present = self.chunk_files >= 0
        self.chunk_count = max(1, int(present.sum()))
        self.mean_chunk_length = max(1.0, self.chunk_lengths[present].sum() / self.chunk_count)
        self.file_lengths = np.bincount(self.chunk_files[present], self.chunk_lengths[present], len(self))
        edges = {
            (file, target)
            for file, names in imports
            for name in names
            if (target := self.paths.imported(self.paths.names[file], name)) not in (None, file)
        }
        self.importers, self.imported = np.array(sorted(edges), np.int64).reshape(-1, 2).T

    def __len__(self) -> int:
        return len(self.paths.names)

    def postings(self, terms: list[int]) -> tuple[Ints, Ints, Ints]:
        """For each posting: which term, its chunk and its count. Those of one term in one file are adjacent."""
        found = [(NO_INTS, NO_INTS, NO_INTS)]
        for segment, first_chunk in self._segments:
            which, chunks, counts = segment.postings(np.array(terms, np.int64))
            chunks = chunks.astype(np.int64) + first_chunk
            present = self.chunk_files[chunks] >= 0
            found.append((which[present], chunks[present], counts[present]))
        which, chunks, counts = map(np.concatenate, zip(*found, strict=True))
        return which, chunks, counts

    def lines_of(self, chunk: int) -> tuple[int, int | None]:
        """Its first line, and the first of the next chunk in its file."""
        has_next = chunk + 1 < len(self.chunk_files) and self.chunk_files[chunk + 1] == self.chunk_files[chunk]
        return int(self.chunk_lines[chunk]), int(self.chunk_lines[chunk + 1]) if has_next else None


@cached(LRUCache(CACHED_FILES // 2, getsizeof=len), key=lambda tree: tree.key, condition=threading.Condition())
def index_of(tree: Tree) -> Index:
    return Index(tree)


def _segments_for(tree: Tree, paths: Paths, file_of: dict[str, int]) -> list[Segment]:
    """Stored segments that cover these blobs, after building any that are missing."""
    folder = tree.mirror / FOLDER
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "building"):
        missing, used = dict(file_of), {}
        stored = {path: segment for path in folder.glob("*.segment") if (segment := _load(path))}
        for path, segment in sorted(stored.items(), key=lambda entry: -len(entry[1].blobs)):
            if covered := missing.keys() & segment.blobs:
                used[path] = segment
                missing = {blob: file for blob, file in missing.items() if blob not in covered}
        small = [path for path, segment in used.items() if len(segment.blobs) < _SMALL_BLOBS]
        if len(small) >= _MOST_SMALL:
            for path in small:
                missing |= {blob: file_of[blob] for blob in used.pop(path).blobs if blob in file_of}
                shutil.rmtree(path)
        texts = _texts(tree, paths, missing)
        while (segment := build_segment(_up_to(texts, _SEGMENT_BYTES))).blobs:
            draft, path = folder / "draft", folder / f"{uuid4().hex}.segment"
            draft.mkdir(exist_ok=True)
            segment.save(draft)
            used[path] = Segment.load(draft.rename(path))
        for path in used:
            os.utime(path)
    return list(used.values())


def _load(path: Path) -> Segment | None:
    try:
        return Segment.load(path)
    except OSError, ValueError, EOFError:
        # Cut short by a crash or an eviction. It is only a cache.
        shutil.rmtree(path, ignore_errors=True)
        return None


def _texts(tree: Tree, paths: Paths, file_of: dict[str, int]) -> Iterator[tuple[str, bytes, bool]]:
    """Masked, so that ranking cannot confirm a guess at a secret. Files left out are still found by name."""
    for blob, file in file_of.items():
        name, is_source = paths.names[file], bool(paths.source[file])
        if not is_generated(name):
            with suppress(Unreadable):
                if tree.size(name) <= (_LARGEST_SOURCE if is_source else _LARGEST_TEXT):
                    yield blob, tree.text(name).encode(), is_source


def _up_to(texts: Iterator[tuple[str, bytes, bool]], most_bytes: int) -> Iterator[tuple[str, bytes, bool]]:
    for entry in texts:
        yield entry
        if (most_bytes := most_bytes - len(entry[1])) <= 0:
            return
