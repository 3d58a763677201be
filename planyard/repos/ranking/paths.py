"""What paths alone say: what kind of file each is, which an import or a ticket means, and which tests are whose."""

import posixpath
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

import numpy as np

from planyard.repos.ranking.terms import stems_in

_SOURCE = re.compile(
    r"\.(py[ixd]?|pxd|[mc]?[jt]sx?|vue|svelte|go|rs|java|kts?|scala|c|cc|[ch](pp|xx)|hh?|cs|rb|php|swift|mm?"
    r"|exs?|erl|dart|lua|sh|sql|tf|proto|r|jl|hs|clj|zig)\Z",
    re.IGNORECASE,
)
_GENERATED = re.compile(r"(\.(po|pot|mo|lock|map|svg|csv|tsv|ipynb|snap|afm|dat|eps|pdf)|\.min\.\w+|-lock\.\w+)\Z")
_TEST = re.compile(
    r"(^|/)(tests?|testing|__tests__|specs?|testdata|fixtures|e2e|\w+_tests)/"
    r"|(^|/)(test_[^/]*|tests?\.\w+|conftest\.py)\Z|([._-](test|spec)s?|[a-z]Tests?)\.\w+\Z"
)
_PERIPHERAL = re.compile(
    r"(^|/)(docs?|examples?|benchmarks?|tutorials?|samples?|galleries|_?vendor(ed)?|c?extern|third_party|node_modules)/"
    r"|^(build|dist|scripts|tools)/"
)
_TEST_AFFIX = re.compile(r"^(unit)?test_|[._-](test|spec)s?\Z|Tests?\Z")
_PACKAGE_FILE = re.compile(r"/(__init__|index|mod)\Z")

# Changes are made in the product's own code far more often than in what only talks about it.
_TEST_PRIOR, _PERIPHERAL_PRIOR, _TEXT_PRIOR = 0.3, 0.5, 0.4


def is_source(path: str) -> bool:
    return bool(_SOURCE.search(path)) and not is_generated(path)


def is_generated(path: str) -> bool:
    return bool(_GENERATED.search(path))


def is_product_code(path: str) -> bool:
    return is_source(path) and not _TEST.search(path) and not _PERIPHERAL.search(path)


def module_of(path: str) -> str:
    """`shop/cart/__init__.py` and `shop/cart.py` are both `shop/cart`."""
    return _PACKAGE_FILE.sub("", posixpath.splitext(path)[0])


class Paths:
    """Files are known by their place in `names`."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.source = np.array([is_source(name) for name in names], bool)
        self.test = np.array([bool(_TEST.search(name)) for name in names], bool)
        peripheral = np.array([bool(_PERIPHERAL.search(name)) for name in names], bool)
        self.prior = np.where(self.test, _TEST_PRIOR, np.where(peripheral, _PERIPHERAL_PRIOR, 1.0))
        self.prior *= np.where(self.source, 1, _TEXT_PRIOR)
        self.core = self.prior == self.prior.max(initial=0)
        self.folders = np.unique([posixpath.dirname(name) for name in names], return_inverse=True)[1]

        self._by_ending: defaultdict[str, list[int]] = defaultdict(list)
        self._tests_of: defaultdict[str, list[int]] = defaultdict(list)
        self._others: defaultdict[str, list[int]] = defaultdict(list)
        self.in_name: defaultdict[bytes, dict[int, float]] = defaultdict(dict)
        self.in_folder: defaultdict[bytes, list[int]] = defaultdict(list)
        self._bases: list[str] = []
        stems = cache(lambda text: set(stems_in(text)))
        for file, name in enumerate(names):
            module = module_of(name)
            folder, _, base = module.rpartition("/")
            self._bases.append(base)
            for stem in stems(base):
                self.in_name[stem][file] = len(stems(base)) ** -0.5
            for stem in stems(folder) - stems(base):
                self.in_folder[stem].append(file)
            if self.source[file]:
                for ending in _endings(module):
                    self._by_ending[ending].append(file)
                # Python finds tests by their affix, so a file without one is a fixture.
                if self.test[file] and (_TEST_AFFIX.search(base) or not name.endswith(".py")):
                    self._tests_of[_TEST_AFFIX.sub("", base)].append(file)
            else:
                self._others[posixpath.basename(name)].append(file)
        squashed = [(base.lower().encode(), file) for file, base in enumerate(self._bases) if self.source[file]]
        self._forwards = sorted(squashed)
        self._backwards = sorted((base.removesuffix(b"s")[::-1], file) for base, file in squashed)

    def modules(self, ending: str) -> list[int]:
        """The source files whose module path ends with these whole parts."""
        return self._by_ending.get(ending, [])

    def other_files(self, ending: str) -> list[int]:
        """The files that are not source and whose path ends with these whole parts."""
        namesakes = self._others.get(posixpath.basename(ending), [])
        return [file for file in namesakes if f"/{self.names[file]}".endswith(f"/{ending}")]

    def imported(self, importer: str, name: str) -> int | None:
        if name.startswith(".") and importer.endswith((".py", ".pyi")):
            dotted = name.lstrip(".")
            name = posixpath.join(importer, *[".."] * (len(name) - len(dotted)), dotted.replace(".", "/"))
        elif name.startswith("."):
            name = posixpath.join(importer, "..", name)
        elif not is_source(name):
            name = name.replace(".", "/")
        name = posixpath.normpath(name)
        found = self.modules(module_of(name) if is_source(name) else _PACKAGE_FILE.sub("", name))
        return found[0] if len(found) == 1 else None

    def named_with(self, stem: bytes) -> dict[int, float]:
        """Files, and how much of each one's name this is. Names such as `autoreload` run their words together."""
        shares = {}
        if len(stem) > 3:
            for names, start in ((self._forwards, stem), (self._backwards, stem.removesuffix(b"s")[::-1])):
                for place in range(bisect_left(names, (start,)), bisect_left(names, (start + b"\xff",))):
                    shares[names[place][1]] = min(1.0, 1.2 * len(stem) / len(names[place][0]))
        return shares | self.in_name.get(stem, {})

    def subjects_of(self, test: int) -> list[int]:
        return [file for file in self.modules(_TEST_AFFIX.sub("", self._bases[test])) if not self.test[file]]

    def tests_named_for(self, file: int) -> list[int]:
        return self._tests_of.get(self._bases[file], [])


def _endings(module: str) -> Iterator[str]:
    while module:
        yield module
        module = module.partition("/")[2]
