import shutil

import pytest

from planyard.home import Home
from planyard.repos import snapshot
from planyard.simulator import Reply
from planyard.simulator.script import call
from tests.harness import PROJECT, commit, git, make_repo, write_files


@pytest.fixture
def folder(tmp_path):
    return make_repo(tmp_path / "work tree", {**PROJECT, ".gitignore": "*.log\nbuild/\n", "kept.log": "tracked"})


def files_seen(service, source, **fields):
    name = f"repo-{len(service.requests)}"
    service.add_repo(name, source)
    first = len(service.requests)
    run = service.run(Reply([call("list_files")]), repo=name, **fields)
    return run, set(service.requests[first + 1]["messages"][-1]["content"][0]["content"].split("\n"))


def contents(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def test_a_clean_work_tree_is_read_at_its_commit(service, folder):
    write_files(folder, {"debug.log": "ignored"})
    run, seen = files_seen(service, folder)
    assert (run["commit"], run["snapshot"]) == (git(folder, "rev-parse", "HEAD"), False)
    assert {"kept.log", "debug.log"} & seen == {"kept.log"}


def test_a_work_tree_with_changes_is_snapshotted_and_never_written_to(service, folder):
    write_files(folder, {"new.py": "", "debug.log": "", "private.txt": "", ".git/info/exclude": "private.txt\n"})
    (folder / "shop" / "db.py").unlink()
    git(folder, "init", "nested-without-commits")
    before = contents(folder)
    run, seen = files_seen(service, folder)
    assert (run["status"], run["snapshot"]) == ("succeeded", True)
    assert {"new.py", "kept.log", "debug.log", "private.txt", "shop/db.py"} & seen == {"new.py", "kept.log"}
    assert contents(folder) == before


def test_a_ref_means_the_commit_and_not_the_files_on_disk(service, folder):
    write_files(folder, {"new.py": ""})
    run, seen = files_seen(service, folder, ref="main")
    assert not run["snapshot"]
    assert "new.py" not in seen


def test_a_plain_folder_honours_gitignore_and_gets_no_git_folder(service, tmp_path):
    files = {"app.py": "x", ".gitignore": "build/\n", "build/out.js": "", b"caf\xe9\n.bin": b"\0"}
    folder = write_files(tmp_path / "plain", files)
    run, seen = files_seen(service, folder)
    assert seen == {".gitignore", "app.py", "caf\\xe9\\n.bin"}
    assert not (folder / ".git").exists()
    assert service.run(repo=run["repo"])["commit"] == run["commit"]


def test_a_subfolder_is_the_top_and_keeps_its_repositorys_ignores(service, folder):
    write_files(folder, {"shop/debug.log": "", "elsewhere.py": ""})
    run, seen = files_seen(service, folder / "shop")
    assert (seen, run["snapshot"]) == ({"app.py", "db.py"}, False)


def test_a_folder_that_its_repository_ignores_is_a_plain_folder(service, folder):
    assert files_seen(service, write_files(folder / "build", {"main.py": "x"}))[1] == {"main.py"}


@pytest.mark.parametrize("how", [["--bare"], ["--depth=1"]])
def test_bare_and_shallow_clones_can_be_planned(service, folder, tmp_path, how):
    head = commit(folder, {"second.py": ""})
    git(tmp_path, "clone", *how, f"file://{folder}", "clone")
    assert files_seen(service, tmp_path / "clone")[0]["commit"] == head


def test_branches_tags_and_commits_are_refs(service, folder):
    first = git(folder, "rev-parse", "HEAD")
    git(folder, "tag", "-a", "-m", "One", "v1")
    git(folder, "branch", "old/line")
    second = commit(folder, {"second.py": ""})
    git(folder, "update-ref", "refs/pull/1/head", pull := git(folder, "commit-tree", "-m", "PR", "HEAD^{tree}"))
    service.add_repo("refs", f"file://{folder}", default_ref="v1")
    refs = {None: first, "old/line": first, first[:8]: first, "HEAD~1": first, "origin/main": second, pull: pull}
    assert {ref: service.run(repo="refs", ref=ref, profile="solo")["commit"] for ref in refs} == refs


@pytest.mark.parametrize("ref", ["nope", "--upload-pack=touch x", "a b\0", ":/Change", "0" * 40, "main:README.md"])
def test_an_unknown_ref_fails_the_run_and_spends_nothing(service, ref):
    run = service.run(ref=ref)
    assert (run["status"], run["reason_code"], run["cost_usd"], service.requests) == ("failed", "unknown_ref", "0", [])
    assert ref[:3] in run["reason"]


def test_a_source_that_cannot_be_read_fails_only_its_own_runs(service, tmp_path, closed_port):
    (tmp_path / "empty").mkdir()
    sources = {
        "gone": (tmp_path / "gone", "not a folder"),
        "empty": (tmp_path / "empty", "no files"),
        "down": (f"http://127.0.0.1:{closed_port}/r.git", "Cannot fetch 'down'"),
    }
    for name, (source, cause) in sources.items():
        service.add_repo(name, source)
        run = service.run(repo=name)
        assert run["status"] == "failed"
        assert cause in run["reason"]
    assert service.run()["status"] == "succeeded"


def test_a_huge_folder_is_refused(service, folder, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_FILES", 2)
    service.add_repo("huge", write_files(folder, dict.fromkeys("abc", "")))
    assert "uncommitted files" in service.run(repo="huge")["reason"]


def test_names_on_one_source_share_a_mirror(service, project):
    service.add_repo("tests", project, paths=["tests"])
    assert "shop/app.py" in str(service.run()["plan"])
    assert "shop/app.py" not in str(service.run(repo="tests")["plan"])
    assert len([path for path in service.settings.home.folder("mirrors").iterdir() if path.is_dir()]) == 1


def test_workers_with_separate_homes_share_a_run(service, tmp_path):
    run_id = service.submit()
    assert service.driver.take_turn()
    other = service.new_driver(home=Home(tmp_path / "other"))
    while other.take_turn():
        pass
    assert service.show(run_id)["status"] == "succeeded"


def test_a_snapshot_stays_with_its_home(service, tmp_path):
    service.add_repo("plain", write_files(tmp_path / "plain", PROJECT))
    run_id = service.submit(repo="plain")
    service.driver.take_turn()
    assert not service.new_driver(home=Home(tmp_path / "other")).take_turn()
    assert service.finish(run_id)["status"] == "succeeded"


@pytest.mark.parametrize(("pinning_home_is_up", "status"), [(True, "succeeded"), (False, "paused")])
def test_a_commit_that_has_gone_upstream(service, folder, tmp_path, pinning_home_is_up, status):
    service.add_repo("fragile", f"file://{folder}")
    run_id = service.submit(repo="fragile")
    service.driver.take_turn()
    shutil.rmtree(folder)
    make_repo(folder, {"other.py": ""})
    if pinning_home_is_up:
        service.driver.leases.beat()
    service.new_driver(home=Home(tmp_path / "other")).take_turn()
    assert len(service.requests) == 1
    assert service.finish(run_id)["status"] == status
