"""An immutable piece of index, over a set of blobs. It knows no paths, so any commit that has a blob can use it."""

import json
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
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
        rb"\nimport ([\w.]+)[;\r\n]",
        rb'#include "([^"\n]+)',
        rb"""require\(['"](\.[^'"\n]*)""",
        rb""" from ['"](\.[^'"\n]*)""",
        rb"""\nrequire(?:_relative)? ['"]([^'"\n]+)""",
    )
]
_PYTHON_IMPORT = re.compile(rb"\nfrom ([\w.]+) import (?:\(([\w\s,]*)|([\w ,]*))")
_RUST_IMPORT = re.compile(rb"\n(?:pub )?use (?:crate|super)::(\w+(?:::\w+)*)")
_IMPORTS_END = 20_000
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
    def load(cls, folder: Path) -> Segment:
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
    blobs, imports, word_ids, repeats, defined = list[str](), [], array("I"), array("I"), []
    chunk_facts: list[tuple[int, int, int, int]] = []
    for blob, text, is_source in files:
        text, line = b"\n" + text, 1
        for start, end, name in _chunks(text, is_source):
            counted = Counter(words := words_in(text[start:end]))
            word_ids.fromlist(list(map(vocabulary.__getitem__, counted)))
            repeats.fromlist(list(counted.values()))
            if name:
                defined.append(definition_term(name) << 32 | len(chunk_facts) << 8 | 1)
            chunk_facts.append((len(blobs), line, len(words), len(counted)))
            line += text.count(b"\n", start, end)
        blobs.append(blob)
        imports.append(
            sorted({name.decode(errors="replace") for name in _imports(text[:_IMPORTS_END])}) if is_source else []
        )

    chunk_blobs, chunk_lines, lengths, distinct = np.array(chunk_facts, np.uint32).reshape(-1, 4).T
    # One sort does it all, on keys of 32 bits of term, 24 of chunk and 8 of count.
    places = np.repeat(np.arange(len(lengths), dtype=np.uint32) << 8, distinct) | np.minimum(repeats, 255)
    terms, sizes = _terms_of(vocabulary, np.frombuffer(word_ids, np.uintc))
    keys = np.concatenate([terms << 32 | np.repeat(places, sizes), np.array(defined, np.uint64)])
    keys.sort()
    postings = run_starts(keys >> 8)
    counts = np.minimum(np.add.reduceat(keys.astype(np.uint8), postings, dtype=np.uint32), 255).astype(np.uint8)
    keys = keys[postings]
    terms, chunks = (keys >> 32).astype(np.uint32), keys.astype(np.uint32) >> 8
    firsts = run_starts(terms)
    offsets = np.append(firsts, len(keys)).astype(np.uint32)
    return Segment(blobs, imports, terms[firsts], offsets, chunks, counts, chunk_blobs, chunk_lines, lengths)


def _terms_of(vocabulary: Iterable[bytes], word_ids: Ints) -> tuple[Ints, Ints]:
    """These words' terms end to end, and how many each has. Each distinct word is split and stemmed once."""
    pieces, piece_counts = list[bytes](), []
    for found in map(pieces_of, vocabulary):
        pieces += found
        piece_counts.append(len(found))
    distinct = set(pieces)
    term_of = dict(zip(distinct, map(term, stems_of(distinct)), strict=True))
    terms, sizes = np.fromiter(map(term_of.__getitem__, pieces), np.uint64), np.array(piece_counts, np.int64)
    return terms[ranges((np.cumsum(sizes) - sizes)[word_ids], sizes[word_ids])], sizes[word_ids]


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


def _imports(text: bytes) -> Iterator[bytes]:
    """Names that may be modules: what is taken from a package is often a module itself."""
    for pattern in _IMPORTS:
        yield from pattern.findall(text)
    for package, bracketed, listed in _PYTHON_IMPORT.findall(text):
        yield package
        prefix = package if package.endswith(b".") else package + b"."
        yield from (prefix + name for name in words_in(bracketed or listed) if name.islower())
    for path in _RUST_IMPORT.findall(text):
        yield from (path.replace(b"::", b"."), path.rpartition(b"::")[0].replace(b"::", b"."))
