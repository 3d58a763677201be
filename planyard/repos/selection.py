"""Choosing repositories: by name, glob or tag, and by rules on a ticket's project, components and labels."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from models.tables import Repo
from planyard.errors import Invalid

KINDS = ("project", "component", "label", "repo")


class Selector:
    """Chooses among the repositories that one actor may use."""

    def __init__(self, repos: Sequence[Repo], rules: Iterable[str] = ()) -> None:
        self._repos = sorted(repos, key=lambda repo: repo.name)
        self._names = {repo.name for repo in repos}
        self._homes: dict[str, list[str]] = {}
        self._rules: dict[tuple[str, str], list[str]] = {}
        for rule in rules:
            trait, _, targets = rule.rpartition("=")
            kind, _, value = (part.strip() for part in trait.partition(":"))
            if (kind := kind.lower().removesuffix("s")) not in KINDS or not value:
                raise Invalid(f"'{rule}' should have the form KIND:VALUE=REPO, where KIND is {', '.join(KINDS)}.")
            self._rules.setdefault((kind, value.casefold()), []).extend(self.choose([targets]))

    def choose(self, selectors: Iterable[str]) -> list[str]:
        """Each selector must match something, so that a typo does not quietly shrink a batch."""
        chosen = []
        for selector in (part.strip() for listed in selectors for part in listed.split(",")):
            if selector in self._names:
                found = [selector]
            elif selector.startswith("tag:"):
                found = [repo.name for repo in self._repos if selector[4:].casefold() in map(str.casefold, repo.tags)]
            else:
                found = [repo.name for repo in self._repos if fnmatchcase(repo.name.lower(), selector.lower())]
            if not found:
                raise Invalid(f"No repository of your team matches '{selector}'")
            chosen += found
        return list(dict.fromkeys(chosen))

    def by_rules(self, traits: Mapping[str, Sequence[str]]) -> list[str]:
        matched = (self._rules.get((kind, value.casefold()), ()) for kind, values in traits.items() for value in values)
        return list(dict.fromkeys(*names for names in matched))

    def at_home(self, home: str) -> list[str]:
        """Those registered from a forge's `owner/name`; or else a local clone with that name."""
        if home not in self._homes:
            ending, name = f"/{home.lower().removesuffix('.git')}", home.rpartition("/")[2].lower()
            sources = {
                repo.name: f"/{repo.source.lower()}".rstrip("/").removesuffix(".git").replace(":", "/")
                for repo in self._repos
            }
            local = [
                repo.name
                for repo in self._repos
                if repo.name.lower() == name and repo.source.startswith(("/", "file:"))
            ]
            self._homes[home] = [
                name for name, source in sources.items() if source.endswith(ending.replace(":", "/"))
            ] or local
        return self._homes[home]
