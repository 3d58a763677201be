"""The likeliest files for a request, as the first turn is told of them."""

from bisect import bisect_left
from contextlib import suppress

from planyard.repos.outline import Definition, definitions, grammar_for
from planyard.repos.overview import LIKELY_BYTES, clip
from planyard.repos.ranking.rank import rank_files
from planyard.repos.tree import Tree, Unreadable

_FILES, _OUTLINED, _UNMATCHED = 15, 10, 3
# Parsing takes about a second a megabyte.
_LARGEST_OUTLINED = 400_000


def likely_files(tree: Tree, request: str) -> str:
    matches = rank_files(tree, request, _FILES)
    headings = [match.path + (f"  (tests: {', '.join(match.tests)})" if match.tests else "") for match in matches]
    room = LIKELY_BYTES - sum(len(heading.encode()) + 1 for heading in headings)
    parts = []
    for place, (match, heading) in enumerate(zip(matches, headings, strict=True)):
        # The likelier a file, the more of it is shown.
        lines = match.lines[: max(2, len(match.lines) // (place + 1))]
        outline = _outline(tree, match.path, lines, room // 4) if place < _OUTLINED else []
        room -= sum(len(line.encode()) + 1 for line in outline)
        parts += [heading, *outline]
    return clip("\n".join(parts), LIKELY_BYTES) or "No file shares any words with the request."


def _outline(tree: Tree, path: str, lines: list[int], max_bytes: int) -> list[str]:
    """The definitions at these lines, each with those around it. The rest is a tool call away."""
    found: list[Definition] = []
    with suppress(Unreadable):
        if (grammar := grammar_for(path)) and tree.size(path) <= _LARGEST_OUTLINED:
            found = definitions(grammar, tree, path)
    starts = [definition.start_line for definition in found]
    wanted = [
        definition
        for line in lines
        for definition in found[: bisect_left(starts, line + 1)]
        if line <= definition.end_line
    ]
    shown = []
    for definition in dict.fromkeys(wanted or found[:_UNMATCHED]):
        if (max_bytes := max_bytes - len(str(definition).encode()) - 3) < 0:
            break
        shown.append(definition)
    return [f"  {definition}" for definition in sorted(shown, key=lambda found: (found.start_line, found.depth))]
