import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.tools import READ_TOOLS
from planyard.repos import tools as tools_module
from tests.harness import PROJECT, git, make_repo
from tests.repos.conftest import workspace_of


def test_read_file_numbers_lines_as_an_editor_does(tools):
    result = tools({"a.txt": b"\xef\xbb\xbfone\r\ntw\x0co\xe2\x80\xa8\r\ncaf\xe9"})("read_file", path="./a.txt")
    assert result.text == "a.txt, lines 1-3 of 3\n1\tone\n2\ttw\x0co\u2028\n3\tcaf\ufffd"
    assert (result.shown, result.read) == ([("a.txt", 1, 3)], "a.txt")


def test_paging_through_a_file_shows_every_line_once(tools):
    run = tools({"big.txt": "".join(f"{'x' * (n % 300)}\n" for n in range(2000))})
    start, seen = 1, []
    while start:
        result = run("read_file", path="big.txt", start_line=start)
        assert len(result.text) < tools_module.MAX_RESULT_BYTES + 100
        numbers = [int(number) for number in re.findall(r"^(\d+)\t", result.text, re.MULTILINE)]
        assert result.shown == [("big.txt", numbers[0], numbers[-1])]
        seen += numbers
        start = (more := re.search(r"start_line=(\d+)", result.text)) and int(more[1])
    assert seen == list(range(1, 2001))


def test_a_very_long_line_is_cut_and_a_match_in_it_is_shown(tools):
    run = tools({"min.js": "a" * 200_000 + "needle" + "b" * 200_000})
    assert len(run("read_file", path="min.js").text) < 1100
    found = run("search", query="needle").text
    assert "needle" in found
    assert len(found) < 300


@pytest.mark.parametrize(
    ("path", "says"),
    [
        ("app.py", "the same name is at shop/app.py"),
        ("shop", "is a folder"),
        ("../../etc/passwd", "outside this repository"),
        ("/etc/passwd", "outside this repository"),
        (".git/config", "outside this repository"),
        ("logo.png", "binary"),
        ("model.bin", "Git LFS"),
        ("link", "symbolic link"),
        ("link/passwd", "symbolic link"),
        ("vendor/lib", "submodule"),
        ("vendor/lib/main.c", "submodule"),
    ],
)
def test_a_bad_path_is_an_error_that_says_why(tools, tmp_path, path, says):
    folder = make_repo(tmp_path / "repo", {})
    (folder / "link").symlink_to("/etc")
    make_repo(folder / "vendor" / "lib", {"main.c": "int main;"})
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:abc\nsize 9\n"
    result = tools({**PROJECT, "logo.png": b"\x89PNG\0", "model.bin": pointer})("read_file", path=path)
    assert (result.is_error, result.shown, result.read) == (True, [], None)
    assert says in result.text


def test_odd_file_names_are_listed_in_a_form_that_can_be_read_back(tools):
    names = [b"caf\xe9.py", "line\nbreak.py", " spaced .py", "-rf", "\u65e5\u672c.py", "back\\slash", "*"]
    run = tools(dict.fromkeys(names, "content\n"))
    listed = run("list_files").text.split("\n")
    assert len(listed) == len(names)
    assert all("1\tcontent" in run("read_file", path=name).text for name in listed)


def test_a_large_folder_is_collapsed_and_can_be_paged(tools):
    run = tools({"README": "", **{f"src/m{n:03}.py": "" for n in range(450)}})
    assert run("list_files").text == "README\nsrc/ (450 files)"
    assert run("list_files", path="src").text.endswith("src/m199.py\n[More: offset=200]")
    assert run("list_files", path="src/", offset=449).text == "src/m449.py"
    assert run("list_files", pattern="m00[12].py").text == "src/m001.py\nsrc/m002.py"


def test_search_is_literal_and_ignores_case_unless_asked(tools):
    run = tools({"a.py": "Cache.get(x)\r\ncache_get\r\n", "b.md": "cache.get(\n"})
    assert run("search", query="cache.get(").text == "a.py:1: Cache.get(x)\nb.md:1: cache.get("
    assert run("search", query="Cache").shown == [("a.py", 1, 1)]
    assert run("search", query="^cache.get$", mode="regex").text == "a.py:2: cache_get"
    assert run("search", query="cache", pattern="*.md").text == "b.md:1: cache.get("
    assert run("search", query="(", mode="regex").is_error


def test_only_the_matches_on_the_page_count_as_shown(tools):
    result = tools({"a.txt": "hit\n" * 200})("search", query="hit", offset=60)
    assert result.shown == [("a.txt", n, n) for n in range(61, 111)]
    assert result.text.endswith("[More: offset=110]")


def test_a_search_that_runs_out_of_time_says_so(tools, monkeypatch):
    monkeypatch.setattr(tools_module, "SEARCH_SECONDS", -1)
    assert "files unsearched" in tools(PROJECT)("search", query="handler").text


def test_a_monorepos_paths_and_exclusions_hold_in_every_tool(tools):
    files = dict.fromkeys(("api/a.py", "api/gen/b.py", "web/package.json", "web/api/c.py"), "marker\n")
    run = tools(files, paths=("api",), exclude=("gen/",))
    assert run("list_files").text == "api/a.py"
    assert run("search", query="marker").text == "api/a.py:1: marker"
    assert "marker" not in run("project_metadata").text
    assert all(run(tool, path=path).is_error for tool in READ_TOOLS for path in ("api/gen/b.py", "web/api/c.py"))


def test_project_metadata_shows_the_nearest_manifests(tools):
    run = tools({**PROJECT, "web/package.json": '{"name": "web"}'})
    assert 'dependencies = ["flask"]' in run("project_metadata").text
    assert run("project_metadata").text.endswith("Other manifests:\nweb/package.json")
    assert '{"name": "web"}' in run("project_metadata", path="web").text


SOURCES = {
    "a.py": "class Cart:\n    def total(self):\n        pass\n",
    "a.js": "class Cart {\n  total() {}\n}\n",
    "a.ts": "interface Cart {\n  total(): number\n}\n",
    "a.tsx": "const Cart = () => {\n  function total() { return <b /> }\n}\n",
    "a.go": "type Cart struct{}\nfunc (c Cart) total() {}\n",
    "a.rs": "impl Cart {\n    fn total(&self) {}\n}\n",
    "a.java": "class Cart {\n  int total() { return 0; }\n}\n",
    "a.c": "struct Cart { int n; };\nint total(struct Cart *c) { return 0; }\n",
    "a.cpp": "class Cart {\n  int total();\n};\n",
    "a.cs": "class Cart {\n  int total() => 0;\n}\n",
    "a.rb": "class Cart\n  def total; end\nend\n",
}


@pytest.fixture(scope="module")
def polyglot(tmp_path_factory):
    return workspace_of(tmp_path_factory.mktemp("polyglot"), {**PROJECT, **SOURCES})


@pytest.mark.parametrize("path", SOURCES)
def test_outline_lists_definitions_with_their_lines(polyglot, path):
    outer, inner = polyglot.run_tool("outline", {"path": path}).text.split("\n")
    assert re.fullmatch(r"1-\d\t.*Cart.*", outer)
    assert re.fullmatch(r" *2-\d\t.*total.*", inner)


ANYTHING = st.text(st.characters(exclude_categories=())) | st.integers() | st.booleans() | st.none()
FIELDS = st.sampled_from(["path", "pattern", "query", "mode", "offset", "start_line", "end_line"])
PLAUSIBLE = st.sampled_from(["shop", "shop/app.py", "", "*", "[", "!", "\\", "a.py", "regex", "ranked"])


@given(st.sampled_from([*READ_TOOLS, "rm"]), st.dictionaries(FIELDS, ANYTHING | PLAUSIBLE))
def test_any_arguments_give_a_bounded_result_that_can_be_sent(polyglot, tool, arguments):
    text = polyglot.run_tool(tool, arguments, 2000).text
    assert 0 < len(text.encode()) < 3200
    assert "The tool failed" not in text


def test_a_run_reads_its_pinned_commit_whatever_happens_to_the_branch(service, tmp_path):
    folder = make_repo(tmp_path / "moving", PROJECT)
    pinned = git(folder, "rev-parse", "HEAD")
    service.add_repo("moving", f"file://{folder}")
    run_id = service.submit(repo="moving")
    service.driver.take_turn()
    git(folder, "checkout", "--orphan", "rewritten")
    git(folder, "rm", "-r", "-f", "shop")
    git(folder, "commit", "-m", "Rewrite")
    git(folder, "branch", "-M", "main")
    later = service.finish(service.submit(repo="moving"))
    run = service.show(run_id)
    assert (run["status"], run["commit"]) == ("succeeded", pinned)
    assert "shop/app.py" in str(run["plan"])
    assert later["commit"] == git(folder, "rev-parse", "HEAD")
