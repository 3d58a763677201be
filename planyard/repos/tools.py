"""The model's read-only tools. Every result is paged and bounded, and every fault is a tool error."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, cast

import structlog
from pathspec import GitIgnoreSpec
from pydantic import BaseModel, ValidationError

from models.conversation import PathKind, Span, ToolResult
from models.fields import storable
from models.plan import Evidence, Excerpt
from models.tools import READ_TOOLS, ListFiles, Outline, ProjectMetadata, ReadFile, Search
from planyard.errors import describe_faults
from planyard.repos.outline import GRAMMARS, definitions, grammar_for
from planyard.repos.overview import clip, collapse, project_metadata
from planyard.repos.search import MATCH_CHARACTERS, BadQuery, search, shorten
from planyard.repos.tree import Tree, Unreadable

MAX_RESULT_BYTES = 30_000
READ_LINES = 500
LIST_ENTRIES = 200
SEARCH_MATCHES = 50
SEARCH_SECONDS = 10
LINE_CHARACTERS = 1000
_MOST_WILDCARDS = 6
_MOST_EXCERPTS, _EXCERPT_LINES = 100, 40

log = structlog.get_logger()


class ToolError(Exception):
    pass


class Workspace:
    """The agent's `Repository`, over a `Tree`."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    def normalise(self, path: str) -> str:
        return self.tree.normalise(path)

    def kind(self, path: str) -> PathKind:
        return self.tree.kind(path)

    def excerpts(self, evidence: Iterable[Evidence]) -> list[Excerpt]:
        """The start of each cited range that exists."""
        excerpts = []
        for cited in islice(evidence, _MOST_EXCERPTS):
            first = max(cited.start_line, 1)
            with suppress(Unreadable):
                lines = self.tree.lines(cited.path)[first - 1 : max(cited.end_line, 0)][:_EXCERPT_LINES]
                if lines:
                    text = storable("\n".join(shorten(line, MATCH_CHARACTERS) for line in lines))
                    excerpts.append(
                        Excerpt(path=cited.path, start_line=first, end_line=first + len(lines) - 1, text=text)
                    )
        return excerpts

    def run_tool(self, name: str, arguments: object, max_bytes: int = MAX_RESULT_BYTES) -> ToolResult:
        try:
            if name not in READ_TOOLS:
                raise ToolError(f"There is no tool named {name}. Use one of: {', '.join(READ_TOOLS)}.")
            if isinstance(arguments, dict):
                arguments = {key: value for key, value in arguments.items() if value is not None}
            return self._run(READ_TOOLS[name].model_validate(arguments), min(max_bytes, MAX_RESULT_BYTES))
        except ValidationError as error:
            problem = f"Bad arguments: {describe_faults(error.errors())}."
        except (ToolError, BadQuery) as error:
            problem = str(error)
        except Exception:
            log.exception("tool.failed", tool=name)
            problem = "The tool failed on this input. Try another way."
        return ToolResult(clip(storable(problem), 1000), is_error=True)

    def _run(self, call: BaseModel, max_bytes: int) -> ToolResult:
        path = self.normalise(cast(Any, call).path)
        try:
            match call:
                case ReadFile():
                    return self._read_file(call, path, max_bytes)
                case ListFiles():
                    return self._list_files(call, path, max_bytes)
                case Search():
                    return self._search(call, path, max_bytes)
                case Outline():
                    return self._outline(call, path, max_bytes)
                case ProjectMetadata():
                    self._files_under(path, "")
                    return ToolResult(storable(project_metadata(self.tree, path, min(max_bytes, 12_000))))
        except Unreadable as why:
            raise ToolError(f"{path[:300] or 'The top'} {why}.") from None
        raise NotImplementedError(type(call).__name__)

    def _read_file(self, call: ReadFile, path: str, max_bytes: int) -> ToolResult:
        lines = self.tree.lines(path)
        if not lines:
            return ToolResult(f"{path} is empty.", read=path)
        first, last = (max(call.start_line, 1), min(call.end_line, len(lines)) if call.end_line > 0 else len(lines))
        if first > last:
            raise ToolError(f"No such lines: {path} has lines 1-{len(lines)}.")
        numbered = (f"{n}\t{shorten(lines[n - 1], LINE_CHARACTERS)}" for n in range(first, last + 1))
        page, more = _page(numbered, 0, READ_LINES, max_bytes)
        last = first + len(page) - 1
        footer = [f"[More: start_line={last + 1}]"] if more else []
        text = "\n".join([f"{path}, lines {first}-{last} of {len(lines)}", *page, *footer])
        return ToolResult(storable(text), shown=[(path, first, last)], read=path)

    def _list_files(self, call: ListFiles, path: str, max_bytes: int) -> ToolResult:
        paths = self._files_under(path, call.pattern)
        entries = paths if call.pattern or paths == [path] else collapse(paths, path, LIST_ENTRIES)
        page, more = _page(entries, call.offset, LIST_ENTRIES, max_bytes)
        return ToolResult(_paged_text(page, more, call.offset, "No files."))

    def _outline(self, call: Outline, path: str, max_bytes: int) -> ToolResult:
        if (grammar := grammar_for(path)) is None:
            self.tree.data(path)
            languages = ", ".join(dict.fromkeys(grammar.name for grammar in GRAMMARS))
            raise ToolError(f"Outlines cover {languages}. Use read_file or search for {path}.")
        entries = map(str, definitions(grammar, self.tree, path))
        page, more = _page(entries, call.offset, READ_LINES, max_bytes)
        return ToolResult(_paged_text(page, more, call.offset, "No definitions."))

    def _search(self, call: Search, path: str, max_bytes: int) -> ToolResult:
        paths = self._files_under(path, call.pattern)
        if paths == [path]:
            self.tree.data(path)
        deadline = time.monotonic() + SEARCH_SECONDS
        spans: list[Span] = []

        def entries() -> Iterator[str]:
            for name, number, line in search(self.tree, call, paths, deadline):
                spans.append((name, number, number))
                yield f"{name}:{number}: {line}"

        page, more = _page(entries(), call.offset, SEARCH_MATCHES, max_bytes)
        text = _paged_text(page, more, call.offset, "No matches.")
        if not more and call.mode != "ranked" and time.monotonic() > deadline:
            text += f"\n[Stopped after {SEARCH_SECONDS} s with files unsearched. Narrow it with path or pattern.]"
        return ToolResult(text, shown=spans[max(call.offset, 0) :][: len(page)])

    def _files_under(self, path: str, pattern: str) -> list[str]:
        paths = self.tree.under(path)
        if not paths and path and self.kind(path) != "folder":
            self.tree.data(path)
        if not pattern:
            return paths
        # Globs become backtracking expressions, whose time grows with each wildcard.
        if pattern.replace("**", "*").count("*") > _MOST_WILDCARDS or len(pattern) > 200:
            raise ToolError("Use a simpler pattern.")
        try:
            spec = GitIgnoreSpec.from_lines([pattern])
        except ValueError:
            raise ToolError("The pattern is not a valid glob.") from None
        inside = len(path) + 1 if path else 0
        return [name for name in paths if spec.match_file(name) or (inside and spec.match_file(name[inside:]))]


def _page(entries: Iterable[str], offset: int, most: int, max_bytes: int) -> tuple[list[str], bool]:
    """At least one entry if there is any, so that paging always advances, and whether more follow."""
    page: list[str] = []
    for entry in islice(entries, min(max(offset, 0), 10**9), None):
        max_bytes -= len(entry.encode()) + 1
        if page and (len(page) == most or max_bytes < 0):
            return page, True
        page.append(entry)
    return page, False


def _paged_text(page: list[str], more: bool, offset: int, if_empty: str) -> str:
    footer = [f"[More: offset={max(offset, 0) + len(page)}]"] if more else []
    return storable("\n".join([*page, *footer])) or if_empty
