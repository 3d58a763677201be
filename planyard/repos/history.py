"""Past commits as tickets, for judging profiles."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import pygit2
from pygit2.enums import SortMode

from models.fields import storable
from planyard.repos.ranking.paths import is_source
from planyard.repos.secrets import mask
from planyard.repos.tree import Tree

_COMMITS_EXAMINED, _MOST_FILES, _FEWEST_WORDS = 2000, 20, 3
# These say nothing that could be planned from.
_CHORE = re.compile(r"(revert|merge|bump|release|fixup!|squash!|wip\b|chore\((deps|release))", re.IGNORECASE)
_TRAILER = re.compile(r"^([A-Z][\w-]*-(by|Id)): .*$", re.MULTILINE | re.IGNORECASE)


@dataclass(frozen=True)
class PastChange:
    commit: str
    parent: str
    message: str
    files: list[str]


def past_changes(tree: Tree) -> Iterator[PastChange]:
    """Newest first: ordinary commits that say what they do, and change some of the code that `tree` shows."""
    repository = pygit2.Repository(tree.mirror)
    for commit in islice(repository.walk(tree.commit, SortMode.TOPOLOGICAL | SortMode.TIME), _COMMITS_EXAMINED):
        message = _TRAILER.sub("", storable(mask(commit.raw_message.decode(errors="replace"))))[:50_000].strip()
        if len(commit.parent_ids) != 1 or len(message.split()) < _FEWEST_WORDS or _CHORE.match(message):
            continue
        if commit.parent_ids[0] not in repository:
            continue  # the edge of a shallow clone
        deltas = commit.parents[0].tree.diff_to_tree(commit.tree).deltas
        files = [path for delta in deltas if (path := tree.visible_path(delta.new_file.raw_path))]
        if len(files) <= _MOST_FILES and any(map(is_source, files)):
            yield PastChange(str(commit.id), str(commit.parent_ids[0]), message, files)
