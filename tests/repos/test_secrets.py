import pytest

from models.tools import READ_TOOLS
from planyard.repos.secrets import is_secret_file, mask
from planyard.simulator import Reply
from planyard.simulator.script import call
from tests.harness import PROJECT, make_repo, submit

# Joined here, so that no scanner takes this file for a leak.
BODY = "Zq81xKp0" * 5
PEM = "-----BEGIN RSA PRIVATE " + f"KEY-----\n{BODY}\n{BODY}\n-----END RSA PRIVATE KEY-----"


@pytest.mark.parametrize(
    "path",
    [
        *[".env", "app/.env.production", "prod.env", ".ENV", ".envrc", "deploy/id_ed25519", "tls/server.key", "a.pem"],
        *[".netrc", ".npmrc", ".pypirc", ".git-credentials", ".aws/credentials", "home/.ssh/config", "store.p12"],
        *["config/secrets.yml", "credentials.json", "service-account-prod.json", "prod.tfvars", "terraform.tfstate"],
    ],
)
def test_secret_files(path):
    assert is_secret_file(path)


@pytest.mark.parametrize(
    "path", [".env.example", "secrets.py", "app/credentials.ts", "env.py", "id_rsa.pub", "keys.go"]
)
def test_code_and_templates_are_not_secret_files(path):
    assert not is_secret_file(path)


@pytest.mark.parametrize(
    "line",
    [
        f'key = "sk-ant-api03-{BODY}"',
        f"# ghp_{BODY}",
        f"glpat-{BODY}",
        f"xoxb-{BODY}",
        f"sk_live_{BODY}",
        f"AIza{BODY[:35]}",
        f"eyJ{BODY}.eyJ{BODY}.{BODY}",
        f"postgres://app:{BODY}@db/app",
        f"redis://:{BODY}@cache",
        f'aws_secret_access_key = "{BODY}"',
        f'"apiKey": "{BODY}",',
        f"DB_PASSWORD={BODY}",
        f"  password: {BODY}\r",
        f"SECRET_KEY: str = '{BODY[:9]}$%^&*(!'",
        f"Authorization: Bearer {BODY}",
        f'caf\u00e9 = 1; token := "{BODY}"',
        PEM,
        PEM.replace("\n", "\\n"),
        PEM.partition("-----END")[0],
    ],
)
def test_key_shaped_text_is_masked_and_lines_keep_their_numbers(line):
    masked = mask(f"before\n{line}\nafter")
    assert BODY[:8] not in masked
    assert masked.count("\n") == line.count("\n") + 2
    assert masked.startswith("before\n")
    assert masked.endswith("\nafter")


@pytest.mark.parametrize(
    "line",
    [
        "password = request.form['password']",
        'token = os.environ["GITHUB_TOKEN"]',
        'TOKEN_URL = "/oauth/token"',
        'password_field = "current_password"',
        "secret_key = get_random_secret_key()",
        "max_tokens: int = 16000",
        "token = self.next_token",
        "password: ${DB_PASSWORD}",
        'url = f"postgres://{user}:{password}@{host}"',
        'HEADER = "-----BEGIN PRIVATE KEY-----"',
        "commit 3f786850e387550fdab836ed7e6dc881de23001b",
    ],
)
def test_ordinary_code_is_left_alone(line):
    assert mask(line) == line


def test_no_tool_shows_a_secret_file_or_a_key(tools):
    run = tools({".env": f"X={BODY}", "keys/package.json": f'"ghp_{BODY}"', "conf.py": f"def f(token='{BODY}'): ..."})
    for tool in READ_TOOLS:
        for path in ("", ".env", "./.env", "keys/../.env", "keys", "keys/package.json", "conf.py"):
            assert BODY[:8] not in run(tool, path=path, query="=").text
    assert "withheld" in run("read_file", path=".env").text
    assert ".env" not in run("list_files").text


def test_a_search_cannot_guess_at_a_secret(tools):
    run = tools({".env": f"X={BODY}", "conf.py": f"TOKEN = 'ghp_{BODY}'"})
    assert run("search", query=BODY[:4]).text == run("search", query="ghp_Z.8", mode="regex").text == "No matches."


def test_ranking_cannot_guess_at_a_secret_either(tools):
    run = tools({".env": "X=hunter2hunter2", "conf.py": "DB = 'postgres://app:xyzzy@db'"})
    assert run("search", query="hunter2hunter2 xyzzy", mode="ranked").text == "No matches."


def test_nothing_secret_reaches_the_api_or_the_database(service, tmp_path):
    service.add_repo("leaky", make_repo(tmp_path / "leaky", {**PROJECT, "README.md": f"Use sk-ant-{BODY}\n{PEM}"}))
    reads = [call("read_file", path=path) for path in (".env", "README.md", "shop/app.py")]
    evidence = [{"path": "README.md", "start_line": 1, "end_line": 5, "note": ""}]
    run = service.run(Reply(reads), submit(evidence=evidence), repo="leaky", profile="solo")
    everything = str([run, service.requests, service.sql("TABLE transcript_entries")])
    assert run["status"] == "succeeded"
    assert BODY not in everything
    assert "hunter2" not in everything
