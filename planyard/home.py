"""The home folder: settings, secrets, mirrors, logs and the embedded database."""

import os
import secrets
import tempfile
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from planyard.errors import Unavailable


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def find(cls) -> Home:
        named = os.environ.get("PLANYARD_HOME") or platformdirs.user_data_dir("planyard")
        return cls(Path(named).expanduser().resolve())

    @property
    def env_file(self) -> Path:
        return self.path / ".env"

    @property
    def config_file(self) -> Path:
        return self.path / "planyard.toml"

    def folder(self, name: str) -> Path:
        """A private subfolder. The home itself may be the user's, with permissions of their choosing."""
        folder = self.path / name
        if not folder.is_dir():
            try:
                self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
                folder.mkdir(mode=0o700, exist_ok=True)
                # A home may sit inside a repository that gets planned or committed.
                (folder / ".gitignore").write_text("*\n")
            except OSError as error:
                raise Unavailable(
                    f"Cannot write to the home folder {self.path}: {error.strerror}. "
                    "Set PLANYARD_HOME to a folder that you can write to."
                ) from error
        return folder

    def token(self, name: str) -> str:
        """A random value that is made on first use and never changes, whoever races for it."""
        file = self.folder("state") / name
        if not file.exists():
            with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft:
                draft.write(secrets.token_urlsafe(32))
                draft.flush()
                os.fsync(draft.fileno())
                try:
                    file.hardlink_to(draft.name)
                except FileExistsError:
                    return file.read_text()
        return file.read_text()

    @property
    def id(self) -> str:
        return self.token("home-id")

    @property
    def secret_key(self) -> str:
        return self.token("secret-key")

    @property
    def owner_key(self) -> str:
        return f"ply_{self.token('owner-key')}"
