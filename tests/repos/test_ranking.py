import os
import shutil

import pygit2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from planyard.repos import eviction, search
from planyard.repos.likely import likely_files
from planyard.repos.overview import LIKELY_BYTES, OVERVIEW_BYTES, overview
from planyard.repos.ranking import index
from planyard.repos.ranking.rank import rank_files
from planyard.repos.ranking.segment import Segment
from planyard.repos.tree import Tree
from tests.harness import PROJECT, commit, make_repo

STORE = {
    "store/__init__.py": "",
    "store/autoreload.py": "def watch(paths):\n    return list(paths)\n",
    "store/billing.py": "from store.money import Amount\n\ndef issue_invoice(order):\n    round_half_even(order)\n",
    "store/money.py": "class Amount:\n    pass\n\ndef round_half_even(value):\n    return value\n",
    "store/http.py": "def parseRetryHeader(value):\n    raise ValueError('cannot read that delay')\n",
    "store/users/views.py": "def show(user):\n    return user\n",
    "store/orders/views.py": "def show(order):\n    return order\n",
    "store/throttle.py": "def allow(key):\n    return True\n",
    "tests/test_throttle.py": "def test_bursts_of_visitors_are_slowed_down():\n    pass\n",
    "tests/test_billing.py": "from store.billing import issue_invoice\n\ndef test_invoice():\n    issue_invoice(1)\n",
    "docs/invoices.md": "How to issue an invoice. Invoices are issued for orders.\n",
    "web/cart.ts": "export const addToBasket = (item) => item\n",
    "deploy/values.yaml": "replicas: 2\n",
}


def tree_at(folder, **scope):
    repository = pygit2.Repository(folder)
    return Tree(repository, str(repository.head.target), **scope)


def ranked(tree, request):
    return [match.path for match in rank_files(tree, request, 10)]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tree_at(make_repo(tmp_path_factory.mktemp("store"), STORE))


@pytest.mark.parametrize(
    ("request_text", "first"),
    [
        ("Invoices are issued twice", "store/billing.py"),
        ("Parsing of retry headers is wrong", "store/http.py"),
        ("It fails\nValueError: cannot read that delay", "store/http.py"),
        ("`Amount` should be hashable", "store/money.py"),
        ('Crash\n  File "C:\\venv\\store\\users\\views.py", line 2, in show', "store/users/views.py"),
        ("store.orders.views.show is slow", "store/orders/views.py"),
        ("Reload when a template changes", "store/autoreload.py"),
        ("Adding to the basket should animate", "web/cart.ts"),
        ("\u6211" * 30 + "parseRetryHeader" + "\u6211" * 30, "store/http.py"),
        ("Scale up in values.yaml", "deploy/values.yaml"),
    ],
)
def test_the_right_file_comes_first(store, request_text, first):
    assert ranked(store, request_text)[0] == first


def test_code_that_shares_no_word_is_found_through_its_test_or_its_caller(store):
    assert "store/throttle.py" in ranked(store, "Bursts of visitors are not slowed down")[:2]
    assert "store/money.py" in ranked(store, "Invoices are issued twice")[:3]


def test_code_that_shares_a_rare_name_with_the_best_match_comes_next(tmp_path):
    files = {f"shop/part{n}/part.go": f"func Part{n}(cart Cart) {{\n}}\n" for n in range(5)}
    files["shop/pay/pay.go"] = "func Refund(cart Cart) {\n\tcart.heldCents = 0\n}\n"
    files["shop/view/view.go"] = "func Show(cart Cart) {\n\tprint(cart.heldCents)\n}\n"
    assert ranked(tree_at(make_repo(tmp_path, files)), "Refunds fail") == ["shop/pay/pay.go", "shop/view/view.go"]


@pytest.mark.parametrize(
    "noise", ["### Invoice", "invoice: 2.1.0", "https://example.com/invoice", "<!-- Attach an invoice -->"]
)
def test_what_an_issue_form_adds_is_not_a_clue(store, noise):
    assert ranked(store, f"Watch more paths\r\n{noise}\r\nPlease.") == ranked(store, "Watch more paths")


def test_a_heading_that_is_the_title_is_a_clue(store):
    assert ranked(store, "\n## Invoices twice\nPlease.")[0] == "store/billing.py"


@pytest.mark.parametrize(
    ("source", "test", "text"),
    [
        ("shop/pay.py", "tests/test_all.py", "from shop import (\n    cart,\n    pay,\n)"),
        ("shop/pay.py", "shop/test_all.py", "from . import pay"),
        ("lib/shop/pay.rb", "spec/all_spec.rb", "require 'shop/pay'"),
        ("lib/pay.rb", "spec/all_spec.rb", "require_relative '../lib/pay'"),
        ("src/shop/pay.rs", "src/tests/all.rs", "use crate::shop::pay::Card;"),
        ("src/shop/Pay.java", "test/AllTest.java", "import shop.Pay;"),
        ("src/pay.ts", "src/all.test.ts", "import { card } from './pay'"),
    ],
)
def test_a_test_belongs_to_the_files_that_it_imports(tmp_path, source, test, text):
    best = rank_files(tree_at(make_repo(tmp_path, {source: "refund", test: text})), "refund", 1)[0]
    assert (best.path, best.tests) == (source, [test])


def test_a_request_that_matches_nothing_gets_no_files(store):
    assert ranked(store, "Zzyzx qwfp") == ranked(store, "the of and") == []


@given(st.text(max_size=200) | st.lists(st.sampled_from([*STORE, "..", "/", ".py", "```\n", "<!--", "("])).map("".join))
def test_any_request_gives_distinct_files_of_the_commit(store, request_text):
    found = ranked(store, request_text)
    assert len(set(found)) == len(found)
    assert set(found) <= STORE.keys()


@pytest.mark.parametrize("files", [{"a.bin": b"\0"}, {"empty.py": ""}, {"README": "invoice"}, {".env": "invoice"}])
def test_a_repository_with_next_to_nothing_in_it(tmp_path, files):
    assert ranked(tree_at(make_repo(tmp_path, files)), "invoice") == [name for name in files if name == "README"]


def test_hidden_files_are_not_ranked_even_when_the_mirror_has_them_indexed(store):
    assert "store/billing.py" in ranked(store, "invoice")
    assert ranked(tree_at(store.mirror, paths=("docs", "web")), "invoice") == ["docs/invoices.md"]


def test_a_new_commit_indexes_only_what_changed_and_ranks_as_a_fresh_index_would(tmp_path):
    folder = make_repo(tmp_path / "store", STORE)
    segments = folder / ".git" / index.FOLDER
    old = tree_at(folder)
    ranked(old, "refund")
    for number in range(15):
        before = set(segments.glob("*.segment"))
        commit(folder, {f"store/refund{number}.py": f"def refund_{number}(): ...\n", "store/http.py": f"# {number}\n"})
        incremental = ranked(tree_at(folder), "Refund an invoice after a retry")
        if number == 0:
            (added,) = set(segments.glob("*.segment")) - before
            assert len(Segment.load(added).blobs) == 2
    assert len(list(segments.glob("*.segment"))) < 12
    assert ranked(old, "refund") == []

    fresh = shutil.copytree(folder, tmp_path / "fresh", ignore=shutil.ignore_patterns(index.FOLDER))
    assert ranked(tree_at(fresh), "Refund an invoice after a retry") == incremental


def test_a_damaged_index_is_built_again(tmp_path):
    folder = make_repo(tmp_path, STORE)
    expected = ranked(tree_at(folder), "invoice")
    next((folder / ".git" / index.FOLDER).glob("*/chunks.npy")).write_bytes(b"")
    commit(folder, {})
    assert ranked(tree_at(folder), "invoice") == expected


def test_ranked_search_shows_the_best_line_of_each_file(tools):
    run = tools(STORE)
    result = run("search", query="where invoices get issued", mode="ranked", path="store")
    assert result.text.startswith("store/billing.py:3: def issue_invoice(order):\n")
    assert result.shown[0] == ("store/billing.py", 3, 3)
    assert "docs/" not in result.text


def test_the_first_turn_gets_an_overview_and_the_likely_files_within_a_budget(service, tmp_path):
    filler = {f"store/invoice{n}.py": "".join(f"def invoice_{m}(): ...\n" for m in range(400)) for n in range(30)}
    files = {**PROJECT, **STORE, **filler, "AGENTS.md": "Use tabs.\n" * 5000}
    service.add_repo("store", make_repo(tmp_path / "store", files))
    service.run(repo="store", request="`issue_invoice` in billing bills twice")
    shared, own = (block["text"] for block in service.requests[0]["messages"][0]["content"])
    assert all(part in shared for part in ("store/", "Use tabs.", "A small shop", 'dependencies = ["flask"]'))
    assert "<likely_files>\nstore/billing.py  (tests: tests/test_billing.py)\n  3-4\tdef issue_invoice(order):" in own
    assert 10 <= sum(line.startswith("store/") for line in own.split("\n")) <= 20
    assert len(shared) < OVERVIEW_BYTES + 100
    assert len(own) < LIKELY_BYTES + 200


def test_the_overview_spends_its_room_on_code_and_not_on_documents_or_badges(tmp_path):
    files = {f"{folder}/part{n}.py": "" for folder in ("docs", "tests", "src/shop") for n in range(30)}
    readme = "[![CI](https://ci.example/b.svg)](https://ci.example)\nA shop.\n- Chat: https://chat.example\n"
    shown = overview(tree_at(make_repo(tmp_path, {**files, "README.md": readme})))
    assert all(part in shown for part in ("src/shop/part29.py\n", "docs/ (30 files)", "tests/ (30 files)"))
    assert shown.endswith("--- README.md ---\nA shop.")


def test_a_likely_file_shows_the_definitions_that_match_and_no_fixture_as_its_test(tmp_path):
    code = "def ship(): ...\nclass Till:\n    def open(self): ...\n    def refund(self): ...\n"
    shown = likely_files(tree_at(make_repo(tmp_path, {"shop/app.py": code, "tests/demo/app.py": ""})), "refund")
    assert shown.split("\n")[:3] == ["shop/app.py", "  2-4\tclass Till:", "    4-4\tdef refund(self): ..."]


def test_in_a_huge_repository_the_likeliest_files_are_searched_first(tools, monkeypatch):
    monkeypatch.setattr(search, "_SURELY_SEARCHED", 2)
    run = tools({"a.txt": "xrefund_allx\n", "b.txt": "nothing\n", "z.py": "def refund_all(): ...\n"})
    assert run("search", query="refund_all").shown == [("z.py", 1, 1), ("a.txt", 1, 1)]


def test_a_withheld_file_is_not_served_from_what_was_remembered_of_its_twin(tools):
    run = tools({"keys.py": "def key(): ...\n", ".ssh/keys.py": "def key(): ...\n"})
    for tool in ("read_file", "outline"):
        assert "def key()" in run(tool, path="keys.py").text
        assert "is withheld" in run(tool, path=".ssh/keys.py").text


def test_the_locate_route_sees_a_new_commit_when_asked_to_fetch(service, tmp_path):
    folder = make_repo(tmp_path / "store", STORE)
    service.add_repo("store", f"file://{folder}")
    query = {"request": "Refund an invoice", "limit": 1}
    assert service.call("POST", "/v1/repos/store/locate", query)["files"] == ["store/billing.py"]
    head = commit(folder, {"store/refund.py": "def refund(invoice): ...\n"})
    found = service.call("POST", "/v1/repos/store/locate", {**query, "fetch": True})
    assert (found, service.requests) == ({"files": ["store/refund.py"], "commit": head}, [])
    assert "Unknown ref" in service.api.post("/v1/repos/store/locate", json={**query, "ref": "nope"}).text


def test_the_disk_cap_evicts_the_oldest_and_spares_unfinished_runs(service, tmp_path):
    sources = {name: str(make_repo(tmp_path / name, PROJECT)) for name in ("busy", "old", "recent")}
    mirrors = {name: eviction.mirror_path(service.settings, source) for name, source in sources.items()}
    for age, (name, source) in zip((3, 2, 1), sources.items(), strict=True):
        service.add_repo(name, source)
        service.run(repo=name)
        os.utime(mirrors[name], (0, 10**9 - age))
    assert eviction.evict(service.settings, []) == 0
    used = sum(map(eviction._size, mirrors.values()))
    eviction.evict(service.settings.model_copy(update={"cache_gb": (used - 1) / 10**9}), [sources["busy"]])
    assert [name for name, mirror in mirrors.items() if mirror.exists()] == ["busy", "recent"]
    assert service.run(repo="old")["status"] == "succeeded"
