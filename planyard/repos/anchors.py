"""Fingerprints of what a plan relies on, and what has become of it at another commit."""

from contextlib import suppress
from zlib import crc32

from models.fields import Json
from models.insight import CitationState, FileState
from models.plan import Evidence, Plan
from planyard.repos.tree import Tree, Unreadable


def anchors_of(plan: Plan, tree: Tree) -> Json:
    paths = [*(change.path for change in plan.files), *(path for step in plan.steps for path in step.files)]
    lines = {path: _fingerprints(tree, path) for path in {cited.path for cited in plan.evidence}}
    return {
        "blobs": {path: _blob(tree, path) for path in paths},
        "lines": [lines[cited.path][max(cited.start_line, 1) - 1 : max(cited.end_line, 0)] for cited in plan.evidence],
    }


def compare(plan: Plan, anchors: Json, tree: Tree) -> tuple[list[FileState], list[CitationState]]:
    files = [_file_state(path, then, _blob(tree, path)) for path, then in anchors["blobs"].items()]
    evidence = [_citation_state(cited, then, tree) for cited, then in zip(plan.evidence, anchors["lines"], strict=True)]
    return files, evidence


def is_stale(files: list[FileState], evidence: list[CitationState]) -> bool:
    return any(item.state not in ("unchanged", "moved") for items in (files, evidence) for item in items)


def _file_state(path: str, then: str | None, now: str | None) -> FileState:
    state = "unchanged" if then == now else "created" if then is None else "deleted" if now is None else "changed"
    return FileState.model_validate({"path": path, "state": state})


def _citation_state(cited: Evidence, then: list[int], tree: Tree) -> CitationState:
    now = _fingerprints(tree, cited.path)
    places = [at + 1 for at, line in enumerate(now) if then and line == then[0] and now[at : at + len(then)] == then]
    nearest = min(places, key=lambda line: abs(line - cited.start_line), default=None)
    if nearest is None:
        state = "changed" if cited.path in tree.files else "deleted"
    else:
        state = "unchanged" if nearest == cited.start_line else "moved"
    return CitationState.model_validate({**cited.model_dump(), "state": state, "now_at_line": nearest})


def _blob(tree: Tree, path: str) -> str | None:
    return str(file.id) if (file := tree.files.get(path)) else None


def _fingerprints(tree: Tree, path: str) -> list[int]:
    with suppress(Unreadable):
        return [crc32(line.encode()) for line in tree.lines(path)]
    return []
