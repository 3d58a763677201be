"""Private repositories, over git's own HTTP backend and a stand-in for ssh."""

import base64
import json
import os
import subprocess
import threading

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from pydantic import SecretStr

from tests.harness import wait_for
from tests.stubs import http_stub

TOKEN = "t0ken-with $pecial 'chars'"
KEY = rsa.generate_private_key(65537, 2048)
PEM = KEY.private_bytes(
    serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
).decode()


@pytest.fixture
def forge(project):
    def answer(request, body):
        path, _, query = request.path.partition("?")
        if path == "/app/installations/7/access_tokens":
            claims = jwt.decode(
                request.headers["Authorization"].split()[1], jwt.Key.load(KEY.public_key(), "RS256"), ["RS256"]
            )
            assert (claims["iss"], json.loads(body)) == ("42", {"permissions": {"contents": "read"}})
            return 201, {}, json.dumps({"token": TOKEN}).encode()
        if request.headers["Authorization"] != f"Basic {base64.b64encode(f'x-access-token:{TOKEN}'.encode()).decode()}":
            return 401, {"WWW-Authenticate": 'Basic realm="git"'}, b""
        cgi = {
            "GIT_PROJECT_ROOT": str(project),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": request.command,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
        }
        done = subprocess.run(["git", "http-backend"], input=body, env={**os.environ, **cgi}, capture_output=True)
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        return 200, dict(line.split(": ", 1) for line in head.decode().splitlines()), content

    with http_stub(answer) as url:
        yield url


def add_private(service, source, **credential):
    service.call("POST", "/v1/credentials", {"name": "login", **credential})
    service.add_repo("private", source, credential="login")


def test_a_token_fetches_and_is_kept_nowhere_in_the_clear(service, forge):
    add_private(service, f"{forge}/.git", secret=f"{TOKEN}\r\n")
    assert service.run(repo="private")["status"] == "succeeded"
    shown = [service.call("GET", "/v1/credentials"), service.call("GET", "/v1/repos"), service.sql("TABLE credentials")]
    on_disk = [file.read_bytes() for file in service.settings.home.path.rglob("*") if file.is_file()]
    assert "t0ken" not in str([shown, on_disk])


def test_a_wrong_token_fails_the_run_and_retry_works_once_it_is_changed(service, forge):
    add_private(service, f"{forge}/.git", secret="wr0ng")
    run = service.run(repo="private")
    assert run["status"] == "failed"
    assert "Authentication failed" in run["reason"]
    assert "wr0ng" not in run["reason"]
    service.call("PATCH", "/v1/credentials/login", {"secret": TOKEN})
    service.call("POST", f"/v1/runs/{run['id']}/retry")
    assert service.finish(run["id"])["status"] == "succeeded"


def test_a_redirect_does_not_take_the_token_to_another_server(service, forge):
    with http_stub(lambda request, _: (302, {"Location": forge + request.path}, b"")) as redirecting:
        add_private(service, f"{redirecting}/.git", secret=TOKEN)
        assert service.run(repo="private")["status"] == "failed"


def test_a_github_app_trades_its_key_for_a_read_only_token(service, forge):
    add_private(
        service, f"{forge}/.git", kind="github_app", secret=PEM, app_id="42", installation_id="7", api_url=forge
    )
    assert service.run(repo="private")["status"] == "succeeded"


def test_an_ssh_key_is_handed_over_in_a_private_file_that_is_then_removed(service, project, tmp_path, monkeypatch):
    (tmp_path / "expected").write_text(PEM)
    (ssh := tmp_path / "ssh").write_text(
        f'#!/bin/sh\ncmp "$2" {tmp_path}/expected && [ -n "$(find "$2" -perm 600)" ] || exit 255\n'
        'for last; do :; done\nexec sh -c "$last"\n'
    )
    ssh.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    add_private(service, f"git@localhost:{project}", kind="ssh_key", secret=PEM.replace("\n", "\r\n").strip())
    assert service.run(repo="private")["status"] == "succeeded"
    assert [file.name for file in service.settings.home.folder("ssh").iterdir()] == [".gitignore"]


def test_another_secret_key_cannot_open_a_credential_and_says_so(service, forge):
    add_private(service, f"{forge}/.git", secret=TOKEN)
    run_id = service.submit(repo="private")
    service.new_driver(secret_key=SecretStr("another")).take_turn()
    assert "PLANYARD_SECRET_KEY" in service.show(run_id)["reason"]


def test_cancelling_stops_a_fetch_that_hangs(service, gate):
    asked = threading.Event()

    def hang(*_):
        asked.set()
        gate.wait()
        return 500, {}, b""

    with http_stub(hang) as url:
        service.add_repo("slow", f"{url}/r.git")
        run_id = service.submit(repo="slow")
        turn = service.in_background(service.driver.take_turn)
        wait_for(asked.is_set)
        service.call("POST", f"/v1/runs/{run_id}/cancel")
        service.driver.leases.beat()
        turn.result(10)
        gate.set()
    assert service.show(run_id)["status"] == "cancelled"
