from decimal import Decimal

import pytest

from planyard.agent.profiles import load_profiles
from planyard.errors import Invalid
from planyard.home import Home
from planyard.settings import load_settings


def test_the_environment_beats_the_env_file_which_beats_the_toml(tmp_path, monkeypatch):
    (tmp_path / "planyard.toml").write_text("port = 1\nslots = 1\ndefault_budget_usd = 0.1\n")
    (tmp_path / ".env").write_text("PLANYARD_PORT=2\nPLANYARD_SLOTS=2\n")
    monkeypatch.setenv("PLANYARD_PORT", "3")
    settings = load_settings(Home(tmp_path))
    assert (settings.port, settings.slots, settings.default_budget_usd) == (3, 2, Decimal("0.1"))


def test_nothing_is_read_from_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("PLANYARD_HOST=0.0.0.0\nANTHROPIC_API_KEY=theirs\n")
    (tmp_path / "planyard.toml").write_text("port = 1\n")
    monkeypatch.chdir(tmp_path)
    settings = load_settings()
    assert (settings.host, settings.port, settings.anthropic_api_key) == ("127.0.0.1", 8000, None)


def test_files_saved_on_windows_read_the_same(tmp_path):
    (tmp_path / ".env").write_bytes(b'\xef\xbb\xbfexport ANTHROPIC_API_KEY = " k${ey} "\r\nPLANYARD_URL=\r\n')
    (tmp_path / "planyard.toml").write_bytes(b'\xef\xbb\xbfprovider = "AWS"\r\n')
    settings = load_settings(Home(tmp_path))
    assert (settings.anthropic_api_key.get_secret_value(), settings.url, settings.provider) == ("k${ey}", None, "aws")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"slot = 3", "slot: unknown field"),
        (b"port = ", "planyard.toml"),
        ("port = 1".encode("utf-16"), "UTF-8"),
        (b'database_url = "mysql://user:hunter2@db"', "database_url"),
        (b"[prices.m]\ninput = 1", "prices.m.output"),
    ],
)
def test_a_bad_setting_is_named_and_its_value_is_not(tmp_path, content, cause):
    (tmp_path / "planyard.toml").write_bytes(content)
    with pytest.raises(Invalid, match=cause) as error:
        load_settings(Home(tmp_path))
    assert "hunter2" not in str(error.value)


def test_a_profile_with_a_built_in_name_changes_only_what_it_gives():
    advised = load_profiles({"advised": {"max_turns": 20}})["advised"]
    assert (advised.max_turns, advised.advisor) == (20, "claude-opus-5-5")


def test_a_misspelt_profile_option_is_an_error():
    with pytest.raises(Invalid, match=r"'mine'.*maxturns: unknown field"):
        load_profiles({"mine": {"executor": "claude-sonnet-5-5", "maxturns": 3}})
