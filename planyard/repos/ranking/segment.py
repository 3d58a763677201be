"""An immutable piece of index, over a set of blobs. It knows no paths, so any commit that has a blob can use it."""

import json
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from planyard.repos.ranking.terms import definition_term, pieces_of, stems_of, term, words_in

Ints = NDArray[np.integer[Any]]
NO_INTS: Ints = np.zeros(0, np.int64)

# A quick stand-in for parsing, which would take ten times as long. It only has to cut a file into its parts.
_DEFINITION = re.compile(
    rb"""\n[ \t]{0,8}+(?:
        (?:(?:export|default|async|pub(?:\(\w+\))?|public|private|protected|internal|static|abstract|final)\ )*+
        (?: (?:def|class|function\*?|fn|func(?:\ \([^)\n]*\))?|interface|struct|enum|trait|type|module)[ ]
            (?:self\.)?(\w+)
          | (?:(?:const|let|var)\ )?(?:\w++\.)*+(\w++)\ ?[=:]\ (?:async\ )?(?:function\b|\([\w,\ ]*\)\ =>)
          | (?:[\w<>\[\],*&:]++\ ){0,3}[*&]?(?!(?:if|for|while|switch|catch)\b)
            (\w++)\([^;\n]*\)[\w:,<>\[\]\ ]*\s*\{ )
    )""",
    re.VERBOSE,
)
_IMPORTS = [
    re.compile(pattern)
    for pattern in (
        rb"\nfrom ([\w.]+) import",
        rb"\nimport ([\w.]+)[;\r\n]",
        rb'#include "([^"\n]+)',
        rb"""require\(['"](\.[^'"\n]*)""",
        rb""" from ['"](\.[^'"\n]*)""",
    )
]
_LONGEST_CHUNK = 8000
_ARRAYS = ("terms", "offsets", "chunks", "counts", "chunk_blobs", "chunk_lines", "chunk_lengths")


@dataclass(frozen=True)
class Segment:
    blobs: list[str]
    imports: list[list[str]]
    # The postings of `terms[i]` are `chunks` and `counts` from `offsets[i]` to `offsets[i + 1]`.
    terms: Ints
    offsets: Ints
    chunks: Ints
    counts: Ints
    # A chunk is one definition, or a stretch of text. Those of a blob are adjacent.
    chunk_blobs: Ints
    chunk_lines: Ints
    chunk_lengths: Ints

    def save(self, folder: Path) -> None:
        (folder / "blobs.json").write_text(json.dumps([self.blobs, self.imports]))
        for name in _ARRAYS:
            np.save(folder / f"{name}.npy", getattr(self, name))

    @classmethod
    def load(cls, folder: Path) -> "Segment":
        """Mapped, so that only the postings that queries touch take memory."""
        arrays = (np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r")) for name in _ARRAYS)
        blobs, imports = json.loads((folder / "blobs.json").read_text())
        return cls(blobs, imports, *arrays)

    def postings(self, terms: Ints) -> tuple[Ints, Ints, Ints]:
        """For each posting of these terms: which of them it is for, its chunk and its count."""
        if not len(self.terms):
            return NO_INTS, NO_INTS, NO_INTS
        places = np.minimum(np.searchsorted(self.terms, terms.astype(np.uint32)), len(self.terms) - 1)
        starts = self.offsets[places].astype(np.int64)
        sizes = np.where(self.terms[places] == terms, self.offsets[places + 1] - starts, 0)
        picks = ranges(starts, sizes)
        return np.repeat(np.arange(len(terms)), sizes), self.chunks[picks], self.counts[picks]


def build_segment(files: Iterable[tuple[str, bytes, bool]]) -> Segment:
    """`files` gives each blob's id, its text, and whether it is source code."""
    vocabulary: defaultdict[bytes, int] = defaultdict(count().__next__)
    blobs, imports, word_ids, defined = list[str](), [], array("I"), []
    chunk_facts: list[tuple[int, int, int]] = []
    for blob, text, is_source in files:
        text, line = b"\n" + text, 1
        for start, end, name in _chunks(text, is_source):
            words = words_in(text[start:end])
            word_ids.fromlist([vocabulary[word] for word in words])
            if name:
                defined.append(definition_term(name) << 32 | len(chunk_facts))
            chunk_facts.append((len(blobs), line, len(words)))
            line += text.count(b"\n", start, end)
        blobs.append(blob)
        imports.append(_imports(text) if is_source else [])

    chunk_blobs, chunk_lines, lengths = np.array(chunk_facts, np.int64).reshape(-1, 3).T
    # Each distinct word is split and stemmed once; arrays then spread its terms over its occurrences.
    pieces, piece_counts = list[bytes](), []
    for found in map(pieces_of, vocabulary):
        pieces += found
        piece_counts.append(len(found))
    distinct = set(pieces)
    term_of = dict(zip(distinct, map(term, stems_of(distinct)), strict=True))
    sizes = np.array(piece_counts, np.int64)
    flat = np.fromiter(map(term_of.__getitem__, pieces), np.uint64)
    ids = np.frombuffer(word_ids, np.uintc)
    chunk_of_word = np.repeat(np.arange(len(lengths), dtype=np.uint64), lengths)
    keys = flat[ranges((np.cumsum(sizes) - sizes)[ids], sizes[ids])] << np.uint64(32) | np.repeat(
        chunk_of_word, sizes[ids]
    )
    keys, counts = np.unique(np.concatenate([keys, np.array(defined, np.uint64)]), return_counts=True)
    terms = (keys >> np.uint64(32)).astype(np.uint32)
    firsts = run_starts(terms)
    columns = (terms[firsts], np.append(firsts, len(keys)), keys, chunk_blobs, chunk_lines, lengths)
    terms, offsets, chunks, *chunk_columns = (column.astype(np.uint32) for column in columns)
    return Segment(blobs, imports, terms, offsets, chunks, np.minimum(counts, 255).astype(np.uint8), *chunk_columns)


def ranges(starts: Ints, sizes: Ints) -> Ints:
    """The ranges from each start, of each size, end to end."""
    return np.asarray(np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum()))


def run_starts(values: Ints) -> Ints:
    """Where each run of equal values begins."""
    return np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]])[: len(values)])


def _chunks(text: bytes, is_source: bool) -> Iterable[tuple[int, int, bytes | None]]:
    found = _DEFINITION.finditer(text) if is_source else ()
    cuts = [(0, None), *((match.start(), match[match.lastindex or 0]) for match in found), (len(text), None)]
    for (start, name), (end, _) in pairwise(cuts):
        while end - start > _LONGEST_CHUNK and (cut := text.find(b"\n", start + _LONGEST_CHUNK // 2, end)) > 0:
            yield start, cut, name
            start, name = cut, None
        if end > start:
            yield start, end, name


def _imports(text: bytes) -> list[str]:
    return sorted({name.decode(errors="replace") for pattern in _IMPORTS for name in pattern.findall(text, 0, 20_000)})
