"""How often the right files are among the first five or ten, on real tickets, and how fast.

uv run --with pip python -m benchmarks.locate CACHE_FOLDER [--without SIGNAL]

It needs ../shared/data/localize, whose baseline.py downloads the projects' releases (270 MB) and scores plain BM25.
Each release becomes a git repository with all its files, so documents compete for places too.
"""

import argparse
import importlib
import shutil
import statistics
import sys
import tarfile
import time
from itertools import groupby
from pathlib import Path

import pygit2

from planyard.repos.ranking import rank
from planyard.repos.ranking.index import FOLDER, index_of
from planyard.repos.tree import Tree
from tests.harness import SHARED_DATA, git, make_repo

DATA = SHARED_DATA / "localize"


def load_baseline():
    if not DATA.is_dir():
        sys.exit(f"Skipped: {DATA} is not here.")
    sys.path.insert(0, str(DATA))
    return importlib.import_module("baseline")


def repository_of(archive):
    bare = archive.with_suffix(".git")
    if not bare.exists():
        unpacked = archive.with_suffix(".files")
        with tarfile.open(archive) as tar:
            tar.extractall(unpacked, filter="data")
        (top,) = unpacked.iterdir()
        git(archive.parent, "clone", "--bare", "--no-local", make_repo(top, {}), bare)
        shutil.rmtree(unpacked)
    return bare


def tree_of(bare):
    repository = pygit2.Repository(bare)
    return Tree(repository, str(repository.head.target))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("cache", type=Path)
    parser.add_argument("--without", choices=rank.WEIGHTS, help="leave one signal out")
    options = parser.parse_args()
    baseline = load_baseline()
    if options.without:
        rank.WEIGHTS[options.without] = 0
    cases = sorted(baseline.load_cases(DATA / "dev.jsonl"), key=lambda case: case.release)
    worst, builds, cpu, answers = {}, [], [], []
    for release, group in groupby(cases, lambda case: case.release):
        bare = repository_of(baseline.fetch(release, options.cache.resolve()))
        shutil.rmtree(bare / FOLDER, ignore_errors=True)
        tree, began, cpu_before = tree_of(bare), time.perf_counter(), time.process_time()
        index_of(tree)
        cpu.append((release.package, time.process_time() - cpu_before))
        builds.append((release.package, time.perf_counter() - began))
        for case in group:
            began = time.perf_counter()
            found = [match.path for match in rank.rank_files(tree, case.request, 20)]
            answers.append((release.package, time.perf_counter() - began))
            worst[case] = max(found.index(path) + 1 if path in found else 21 for path in case.files)
    print(baseline.report("Planyard", worst))
    print(f"In the first turn's 15 files: {sum(place <= 15 for place in worst.values()) / len(worst):.1%}")
    for what, timings in (("index", builds), ("index, CPU", cpu), ("answer", answers)):
        django = [seconds for package, seconds in timings if package == "django"]
        print(f"Django {what}: median {statistics.median(django):.3f} s, slowest {max(django):.3f} s")


if __name__ == "__main__":
    main()
