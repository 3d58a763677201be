"""Keeping a home's mirrors and indexes within its disk cap."""

import os
import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import structlog
from filelock import Timeout

from planyard.repos.mirror import lock_of, mirror_path
from planyard.settings import Settings

# Something used this recently may be being read.
_IN_USE_SECONDS = 300

log = structlog.get_logger()


def evict(settings: Settings, sources_in_use: Collection[str]) -> int:
    """Delete what was used longest ago until the rest fits, and return the bytes freed.

    The mirrors of unfinished runs stay, since a snapshot or a rewritten commit could not be fetched again.
    """
    mirrors = [path for path in settings.home.folder("mirrors").iterdir() if path.is_dir()]
    needed = {mirror_path(settings, source) for source in sources_in_use}
    excess, freed = sum(map(_size, mirrors)) - settings.cache_gb * 10**9, 0
    candidates = [(segment, mirror) for mirror in mirrors for segment in mirror.glob("index-*/*.segment")]
    candidates += [(mirror, mirror) for mirror in mirrors if mirror not in needed]
    for path, mirror in sorted(candidates, key=lambda candidate: _last_used(candidate[0])):
        if freed >= excess:
            return freed
        with suppress(Timeout, FileNotFoundError), lock_of(mirror).acquire(timeout=0):
            if time.time() - _last_used(path) > _IN_USE_SECONDS:
                freed += _size(path)
                # Renamed first, so that a crash leaves nothing that looks whole.
                shutil.rmtree(path.rename(mirror.with_name(f"{path.name}.evicted-{os.getpid()}")))
    if freed < excess:
        log.warning("cache.over_cap", bytes_over=int(excess - freed))
    return freed


def _last_used(path: Path) -> float:
    with suppress(FileNotFoundError):
        return path.stat().st_mtime
    return 0


def _size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).lstat().st_blocks * 512
    return total
