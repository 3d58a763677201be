"""Planyard installed outside the checkout, as users install it."""

import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from planyard.home import Home
from tests.cli.conftest import BOOBY_TRAPPED, Terminal
from tests.harness import write_files

ROOT = Path(__file__).parents[2]
pytestmark = [pytest.mark.installed, pytest.mark.timeout(600)]


def python_for(user):
    python = os.path.realpath(sys.executable)
    try:
        subprocess.run([python, "-c", "import tomllib"], user=user, check=True, cwd="/")
    except OSError, subprocess.CalledProcessError:
        pytest.skip("this Python is in a folder that other users cannot enter")
    return python


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_plans_as_root_and_not_with_a_private_or_a_long_home(source):
    users = [None, pwd.getpwnam("nobody").pw_uid] if os.geteuid() == 0 else [None]
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        top = Path(name)
        top.chmod(0o755)
        package = f"git+file://{ROOT}"
        if source == "wheel":
            subprocess.run(["uv", "build", "--quiet", "--wheel", "--out-dir", top, ROOT], check=True)
            (package,) = top.glob("*.whl")
        places = {"UV_TOOL_DIR": str(top / "tools"), "UV_TOOL_BIN_DIR": str(top / "bin")}
        install = ["uv", "tool", "install", "--quiet", "--compile-bytecode", "--python", python_for(users[-1]), package]
        subprocess.run(install, env={**os.environ, **places}, cwd=top, check=True)
        folder = write_files(top / "project", BOOBY_TRAPPED)

        for user in users:
            # One source gets the 200-character home, and the other a short one. Both are 0700.
            user_home = top / f"home-{user}".ljust(199 - len(name) if source == "wheel" else 0, "x")
            user_home.mkdir(0o700)
            if user:
                shutil.chown(user_home, user)
            home = Home(user_home / "planyard")
            variables = {"HOME": str(user_home), "XDG_CACHE_HOME": "", "XDG_CONFIG_HOME": ""}
            terminal = Terminal(home, folder, str(top / "bin" / "planyard"), user, **variables)
            try:
                run = json.loads(terminal.run("plan", ".", "Add rate limiting to the API", "--simulate", "--json"))
                assert (run["status"], run["advisor_calls"], terminal.processes()) == ("succeeded", 1, [])
                assert user_home.stat().st_mode & 0o777 == home.path.stat().st_mode & 0o777 == 0o700
            finally:
                terminal.close()
