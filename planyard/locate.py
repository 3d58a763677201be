"""The files that a request is likeliest to touch."""

from models.insight import Located, LocateQuery
from planyard.access.actors import Actor
from planyard.repos.registry import find_repo
from planyard.runtime import Runtime
lazy from planyard.repos.ranking.rank import rank_files  # loads numpy, which no other route needs

_FRESH_SECONDS = 60


def locate(runtime: Runtime, actor: Actor, name: str, query: LocateQuery) -> Located:
    with runtime.transaction() as session:
        repo = find_repo(session, actor, name)
    tree = runtime.mirrors.current_tree(repo, query.ref, 0 if query.fetch else _FRESH_SECONDS)
    return Located(files=[match.path for match in rank_files(tree, query.request, query.limit)], commit=tree.commit)
