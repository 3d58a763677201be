"""The three kinds of search. All match masked text, so none can confirm a guess at a secret."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import re2

from models.tools import Search
from planyard.repos.ranking.rank import rank_files
from planyard.repos.ranking.terms import stems_in
from planyard.repos.tree import Tree, Unreadable

MATCH_CHARACTERS = 200
_RANKED_FILES, _RANKED_PARTS, _PART_LINES = 15, 2, 60
_SURELY_SEARCHED, _LIKELY_FIRST = 10_000, 100

# A path, a line's number and its text.
Hit = tuple[str, int, str]


class BadQuery(Exception):
    pass


def search(tree: Tree, call: Search, paths: list[str], deadline: float) -> Iterator[Hit]:
    if not call.query.strip():
        raise BadQuery("The query is empty.")
    if call.mode == "ranked":
        yield from _ranked(tree, call.query, paths)
        return
    expression = _compile(call)
    if len(paths) > _SURELY_SEARCHED:
        # Time may run out, so the files with the query's words go first.
        likely = [match.path for match in rank_files(tree, call.query, _LIKELY_FIRST, set(paths))]
        paths = list(dict.fromkeys([*likely, *paths]))
    for path in paths:
        if time.monotonic() > deadline:
            return
        with suppress(Unreadable):
            # The raw bytes only rule files out.
            if expression.search(tree.data(path).removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")):
                yield from _matching_lines(path, tree.lines(path), expression)


def shorten(line: str, most: int) -> str:
    return line if len(line) <= most else f"{line[:most]} [...]"


def _compile(call: Search) -> Any:
    if "\n" in call.query:
        raise BadQuery("The query must be one line.")
    options = re2.Options()
    options.log_errors = False
    options.case_sensitive = call.query != call.query.lower()
    source = call.query if call.mode == "regex" else re2.escape(call.query)
    try:
        return re2.compile(f"(?m){source}".encode(), options)
    except re2.error as error:
        raise BadQuery(f"The query is not a valid RE2 expression: {error}") from None


def _matching_lines(path: str, lines: tuple[str, ...], expression: Any) -> Iterator[Hit]:
    for number, line in enumerate(lines, 1):
        if found := expression.search(encoded := line.encode()):
            if len(line) > MATCH_CHARACTERS:
                before = len(encoded[: found.start()].decode(errors="ignore"))
                line = line[max(0, before - MATCH_CHARACTERS // 2) :]
            yield path, number, shorten(line.strip(), MATCH_CHARACTERS)


def _ranked(tree: Tree, query: str, paths: list[str]) -> Iterator[Hit]:
    """For each file, the line with the most of the query's words in each of its best parts."""
    wanted = set(stems_in(query))
    for match in rank_files(tree, query, _RANKED_FILES, set(paths)):
        with suppress(Unreadable):
            lines = tree.lines(match.path)
            parts = [
                [
                    (match.path, number, shorten(line.strip(), MATCH_CHARACTERS))
                    for number, line in enumerate(lines[start - 1 : start - 1 + _PART_LINES], start)
                ]
                for start in match.lines[:_RANKED_PARTS] or [1]
            ]
            yield from sorted(
                {max(part, key=lambda hit: len(wanted.intersection(stems_in(hit[2])))) for part in parts if part}
            )
