"""A home's private Postgres and Redis: conda-forge's builds, reachable only through Unix sockets."""

import asyncio
import os
import pwd
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import platformdirs
from filelock import FileLock
lazy import rattler  # large, and needed once

from planyard.embedded.sharing import Program
from planyard.errors import Unavailable
from planyard.home import Home

POSTGRES_MAJOR = "18"
# Postgres refuses to run as root, and no other user can enter root's folders.
ROOTS_FOLDER = Path("/var/lib/planyard")


def socket_folder(home: Home) -> Path:
    """Short, because a socket's path may not pass 107 bytes, and private, because its sockets ask no password."""
    return _recorded_folder(
        home, "sockets", _is_private, lambda: Path(tempfile.mkdtemp(prefix="planyard-", dir="/tmp"))
    )


def accepts(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


class Redis:
    def __init__(self, home: Home) -> None:
        self._socket = socket_folder(home) / "redis"
        self.url = f"unix://{self._socket}"

    def program(self) -> Program:
        server = _programs(POSTGRES_MAJOR) / "redis-server"
        # It holds only wake-ups, so nothing is saved.
        options = ["--port", "0", "--unixsocket", str(self._socket), "--save", "", "--locale-collate", "C"]
        return Program([str(server), *options])

    def is_ready(self) -> bool:
        return accepts(self._socket)


class Postgres:
    def __init__(self, home: Home) -> None:
        self._account: tuple[int, int] | None = None
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._account = nobody.pw_uid, nobody.pw_gid
            self.folder = self._sockets = self._folder_for_root(home, self._account)
        else:
            self.folder, self._sockets = home.folder("postgres"), socket_folder(home)
        self._data = self.folder / "data"
        self.url = f"postgresql://planyard@/planyard?host={quote(str(self._sockets))}&port=5432"

    def program(self) -> Program:
        if not self._data.exists():
            self._create()
        # The data names its major version, so that an upgrade of Planyard still opens it.
        server = _programs((self._data / "PG_VERSION").read_text().strip()) / "postgres"
        options = ["-D", str(self._data), "-k", str(self._sockets), "-p", "5432", "-h", "", "-N", "200"]
        # SIGINT is its fast shutdown; SIGTERM would wait for idle clients.
        return Program([str(server), *options], self._account, signal.SIGINT, env={"LC_ALL": "C"})

    def is_ready(self) -> bool:
        with suppress(OSError):
            return "\nready" in (self._data / "postmaster.pid").read_text() and accepts(self._sockets / ".s.PGSQL.5432")
        return False

    def _create(self) -> None:
        draft = self.folder / "data.new"
        shutil.rmtree(draft, ignore_errors=True)
        initdb = _programs(POSTGRES_MAJOR) / "initdb"
        try:
            subprocess.run(
                [initdb, "-D", draft, "-U", "planyard", "--auth=trust", "--encoding=UTF8", "--locale=C"],
                user=self._account and self._account[0],
                group=self._account and self._account[1],
                extra_groups=[] if self._account else None,
                cwd="/",
                env={"LC_ALL": "C"},
                capture_output=True,
                check=True,
            )
        except subprocess.CalledProcessError as error:
            raise Unavailable(f"Cannot create the database: {error.stderr.decode(errors='replace').strip()}") from None
        except PermissionError:
            raise Unavailable(f"Postgres cannot run {initdb}. Check the permissions of the folders above it.") from None
        draft.rename(self._data)

    @staticmethod
    def _folder_for_root(home: Home, account: tuple[int, int]) -> Path:
        if (home.path / "postgres" / "data").exists():
            raise Unavailable(f"The database in {home.path} belongs to another user. Run Planyard as that user.")

        def still_there(folder: Path) -> bool:
            if folder.is_dir():
                return True
            raise Unavailable(
                f"This home's database was in {folder}, which is gone. Restore it, or delete "
                f"{home.folder('state') / 'postgres'} to start with an empty one."
            )

        def make() -> Path:
            folder = Path(tempfile.mkdtemp(prefix="home-", dir=_roots_folder()))
            os.chown(folder, *account)
            return folder

        return _recorded_folder(home, "postgres", still_there, make)


def _recorded_folder(home: Home, name: str, is_usable: Callable[[Path], bool], make: Callable[[], Path]) -> Path:
    """A folder outside the home, whose place the home records."""
    record = home.folder("state") / name
    with FileLock(home.folder("locks") / f"{name}.record"):
        if not record.exists() or not is_usable(folder := Path(record.read_text())):
            folder = make()
            record.with_suffix(".new").write_text(str(folder))
            record.with_suffix(".new").replace(record)
    return folder


def _is_private(folder: Path) -> bool:
    try:
        facts = folder.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(facts.st_mode) and facts.st_uid == os.geteuid() and stat.S_IMODE(facts.st_mode) == 0o700


def _roots_folder() -> Path:
    with suppress(FileExistsError):
        ROOTS_FOLDER.mkdir(parents=True)
        ROOTS_FOLDER.chmod(0o755)
    return ROOTS_FOLDER


def _programs(postgres_major: str) -> Path:
    """The folder of the servers' programs, installed on first use and shared by a user's homes."""
    base = _roots_folder() if os.geteuid() == 0 else platformdirs.user_cache_path("planyard")
    prefix = base / f"servers-{postgres_major}"
    done = prefix / "installed"
    if not done.exists():
        # As root, the account that runs Postgres must be able to read them.
        umask = os.umask(0o022)
        try:
            base.mkdir(parents=True, exist_ok=True)
            with FileLock(base / "install.lock"):
                if not done.exists():
                    print("Installing Postgres and Redis from conda-forge, once...", file=sys.stderr)
                    asyncio.run(_install(prefix, base / "downloads", postgres_major))
                    done.touch()
        except Exception as error:
            raise Unavailable(
                f"Cannot install Postgres and Redis from conda-forge: {error}\n"
                "To use servers of your own, set PLANYARD_DATABASE_URL and PLANYARD_REDIS_URL."
            ) from None
        finally:
            os.umask(umask)
    return prefix / "bin"


async def _install(prefix: Path, downloads: Path, postgres_major: str) -> None:
    shutil.rmtree(prefix, ignore_errors=True)
    records = await rattler.solve(
        ["conda-forge"],
        [f"postgresql={postgres_major}", "redis-server=8"],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
    shutil.rmtree(downloads, ignore_errors=True)
