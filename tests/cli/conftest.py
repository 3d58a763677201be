import os
import subprocess
from contextlib import suppress

import psutil
import pytest

from benchmarks.fleet import PLANYARD
from planyard.home import Home
from tests.harness import remove_home, write_files

TRAP = "raise SystemExit('imported from the current folder')\n"
# Someone else's repository, with everything that Planyard could mistake for its own.
BOOBY_TRAPPED = {
    **{
        f"{package}/{module}.py": TRAP
        for package in ("api", "models", "workers")
        for module in ("__init__", "__main__")
    },
    **{f"{module}.py": TRAP for module in ("celery", "celeryconfig", "planyard", "migrations")},
    ".env": "PLANYARD_DATABASE_URL=nonsense\nPLANYARD_PORT=nonsense\n",
    "planyard.toml": "nonsense",
    "limits.py": "RATE = 1  # of the api\n",
}


class Terminal:
    """Runs the real command, in a home and a current folder of its own."""

    def __init__(self, home, folder, program=PLANYARD, user=None, **variables):
        self.home, self.folder, self._program, self._user = home, folder, program, user
        self.env = {**os.environ, "PLANYARD_HOME": str(home.path), **variables}
        self._started = []

    def start(self, *arguments, **variables):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command, env = [self._program, *map(str, arguments)], {**self.env, **variables}
        self._started.append(subprocess.Popen(command, cwd=self.folder, env=env, user=self._user, text=True, **pipes))
        return self._started[-1]

    def run(self, *arguments, stdin="", code=0, **variables):
        process = self.start(*arguments, **variables)
        stdout, self.stderr = process.communicate(stdin)
        assert process.returncode == code, self.stderr
        assert "Traceback" not in self.stderr
        return stdout

    def processes(self):
        """Those of this home, whoever their parent now is."""
        records = [self.home.path / "state" / name for name in ("sockets", "postgres")]
        marks = [str(self.home.path), *(record.read_text() for record in records if record.exists())]
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if any(mark in " ".join([*process.cmdline(), process.cwd()]) for mark in marks):
                    found.append(" ".join(process.cmdline()))
        return found

    def close(self):
        for process in self._started:
            process.terminate()
            process.wait()
        remove_home(self.home)


@pytest.fixture
def terminal(tmp_path, simulator):
    folder = write_files(tmp_path / "their project", BOOBY_TRAPPED)
    variables = {"ANTHROPIC_BASE_URL": simulator.url, "ANTHROPIC_API_KEY": simulator.api_key}
    terminal = Terminal(Home(tmp_path / "home"), folder, **variables)
    yield terminal
    terminal.close()
