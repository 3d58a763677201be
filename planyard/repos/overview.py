"""Summaries of a commit: its layout, its manifests, and what the first turn is told."""

import posixpath
import re
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from cachetools import LRUCache, cached

from planyard.repos.tree import Tree, Unreadable
lazy from planyard.repos.ranking.paths import is_product_code  # loads numpy, which submitting does not need

# What the first turn is told of the repository, and of the likeliest files.
OVERVIEW_BYTES = LIKELY_BYTES = 7000
_HEAD_LINES = 2000

_MANIFEST = re.compile(
    r"pyproject\.toml|setup\.(py|cfg)|requirements[^/]*\.txt|package\.json|go\.mod|Cargo\.toml|pom\.xml"
    r"|build\.gradle(\.kts)?|Gemfile|[^/]*\.(gemspec|csproj)|composer\.json|CMakeLists\.txt|mix\.exs|Makefile"
)
_GUIDE, _README = re.compile(r"(?i)(AGENTS|CLAUDE)\.md"), re.compile(r"(?i)README(\.\w+)?")
# Badges, lists of links and package classifiers would crowd out what a plan can use.
_DECORATION = re.compile(r"[^.]{0,60}https?://\S*$|\s*(\[?!\[|</?(a|p|img|div|picture|source|br)\b|:\w+:|\.\. )|.* :: ")


@cached(LRUCache(200), key=lambda tree: tree.key, condition=threading.Condition())
def overview(tree: Tree) -> str:
    """The same for every run on a commit, so that they share its place in the prompt cache."""
    paths = tree.under()
    # Tests and documents would fill the listing, so only folders of code are opened.
    code = {path for path in paths if is_product_code(path)} or set(paths)
    layout = collapse(paths, "", 80, lambda members: len(code.intersection(members)))
    top = [path for path in paths if "/" not in path]
    guides, readmes, manifests = (list(filter(kind.fullmatch, top)) for kind in (_GUIDE, _README, _MANIFEST))
    parts = [
        _file_types(paths),
        "Layout:\n" + clip("\n".join(layout), OVERVIEW_BYTES // 3),
        _heads(tree, guides, OVERVIEW_BYTES // 4),
        # A README says what the project is at its start, and then speaks to its users.
        _heads(tree, readmes[:1], OVERVIEW_BYTES // 8, _DECORATION.match),
        _heads(tree, manifests[:3], OVERVIEW_BYTES // 4, _DECORATION.match),
    ]
    return clip("\n\n".join(filter(None, parts)), OVERVIEW_BYTES)


def project_metadata(tree: Tree, folder: str, max_bytes: int) -> str:
    paths = tree.under(folder)
    manifests = [path for path in paths if _MANIFEST.fullmatch(posixpath.basename(path))]
    top = min((path.count("/") for path in manifests), default=0)
    nearest = [path for path in manifests if path.count("/") == top][:6]
    others = [path for path in manifests if path not in nearest]
    parts = [_file_types(paths), _heads(tree, nearest, max_bytes * 3 // 4) or "No manifest was found."]
    if others:
        parts.append("Other manifests:\n" + "\n".join(others[:40]))
    return clip("\n\n".join(parts), max_bytes)


def collapse(paths: list[str], folder: str, most: int, interest: Callable[[list[str]], int] = len) -> list[str]:
    """A listing of about `most` entries: folders of interest are opened, shallowest first, while they fit."""

    def children(parent: str, members: list[str]) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for path in members:
            name, slash, _ = path[len(parent) :].partition("/")
            groups.setdefault(parent + name + slash, []).append(path)
        return groups

    entries = level = children(f"{folder}/" if folder else "", paths)
    while level:
        opened: dict[str, list[str]] = {}
        for name, members in sorted(level.items(), key=lambda entry: -interest(entry[1])):
            if (
                name.endswith("/")
                and interest(members)
                and len(entries) + len(inside := children(name, members)) - 1 <= most
            ):
                del entries[name]
                entries.update(inside)
                opened.update(inside)
        level = opened
    return [f"{name} ({len(entries[name])} files)" if name.endswith("/") else name for name in sorted(entries)]


def clip(text: str, max_bytes: int) -> str:
    data = text.encode()
    if len(data) <= max_bytes:
        return text
    kept = data[: max_bytes - 10].decode(errors="ignore")
    return f"{kept.rpartition(chr(10))[0] or kept}\n[...]"


def _file_types(paths: list[str]) -> str:
    suffixes = Counter(suffix for path in paths if 1 < len(suffix := posixpath.splitext(path)[1]) < 12)
    return ", ".join([f"{len(paths)} files", *(f"{count} {suffix}" for suffix, count in suffixes.most_common(8))])


def _heads(tree: Tree, paths: list[str], max_bytes: int, is_noise: Callable[[str], object] = lambda _: False) -> str:
    heads = []
    for path in paths:
        with suppress(Unreadable):
            lines = [line for line in tree.lines(path)[:_HEAD_LINES] if line and not is_noise(line[:200])]
            heads.append(f"--- {path} ---\n" + clip("\n".join(lines), max_bytes // len(paths)))
    return "\n\n".join(heads)
