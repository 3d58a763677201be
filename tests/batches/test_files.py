import csv
import io
import json

import pytest
import xlsxwriter

from models.batches import MAX_ITEMS, ImportOptions
from planyard.batches.tickets import read_backlog
from planyard.errors import Invalid, TooLarge
from tests.harness import SHARED_DATA

HEADER = ["Key", "Title", "Description", "Status"]
ROWS = [
    ["12", "Caf\u00e9 menu", 'Show "daily", too;\nand\tmore', "To Do"],
    ["13", "Old", "", "Done"],
    ["14", "Cart", "", ""],
]
CLEAN = [("12", 'Caf\u00e9 menu\n\nShow "daily", too;\nand\tmore'), ("14", "Cart")]


def delimited(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def workbook(**sheets):
    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"strings_to_numbers": True}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    return data.getvalue()


def backlog(data, **options):
    return read_backlog(data if isinstance(data, bytes) else data.encode(), ImportOptions(**options))


def requests(data, **options):
    return [(ticket.key, ticket.request) for ticket in backlog(data, **options).tickets]


OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
TABLE = delimited([HEADER, *ROWS])
FORMS = {
    "csv": TABLE,
    "semicolons": delimited([HEADER, *ROWS], delimiter=";"),
    "tabs": delimited([HEADER, *ROWS], delimiter="\t"),
    "pipes": delimited([HEADER, *ROWS], delimiter="|"),
    "old Mac line ends": TABLE.replace("\r\n", "\r").replace("\n", "\r"),
    "bom": TABLE.encode("utf-8-sig"),
    "Excel's Unicode text": delimited([HEADER, *ROWS], delimiter="\t").encode("utf-16"),
    "case and padding": delimited([[f" {name.upper()} " for name in HEADER], *ROWS]),
    "blank rows": delimited([[], HEADER, ["", "", "", ""], ROWS[0], [], *ROWS[1:], [" "]]),
    "title above": f"[Draft] Backlog, Q1\nSummary\n\n{TABLE}",
    "sep line": "sep=;\n" + delimited([HEADER, *ROWS], delimiter=";"),
    "repeated column": delimited([[*row, row[1]] for row in (HEADER, *ROWS)]),
    "repeated header": delimited([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "xlsx": workbook(Notes=[["Read me"]], Empty=[], Tickets=[["Backlog"], [], HEADER, *ROWS]),
    "json": json.dumps(OBJECTS, indent=2),
    "json in UTF-16": json.dumps(OBJECTS).encode("utf-16"),
    "wrapped json": json.dumps({"total": 3, "issues": [{"key": item["Key"], "fields": item} for item in OBJECTS]}),
    "pages of json": json.dumps(OBJECTS[:1]) + json.dumps(OBJECTS[1:]),
    "fenced csv": f"\n```csv\r\n{TABLE}```\r\n",
    "fenced json": f"```json\n{json.dumps(OBJECTS, indent=2)}\n```",
    "comments above json": f"// Exported today\n\n# by title\n{json.dumps(OBJECTS, indent=2)}",
    "json lines": "\ufeff" + "\r\n\r\n".join(map(json.dumps, OBJECTS)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_like_the_clean_file(form):
    assert requests(FORMS[form]) == CLEAN


def test_a_fence_that_ends_the_last_ticket_is_its_text():
    assert requests('Title,Body\nA,"```\nb\n```"\n') == [(None, "A\n\n```\nb\n```")]


def test_whole_numbers_written_with_a_point_are_still_keys_and_counts():
    found = backlog("Key,Title,Parent,Comments,Ref\n1.0,Cart,,0.0,\n2.0,Pay,1.0,3.0,2.0\n").tickets[1]
    assert (found.key, found.request, found.ref) == ("2", "Pay\n\nPart of: Cart", "2.0")


URLS = "https://git.example/a/cart.git\r\n\r\ngit@git.example:a/pay.git\r\n"


@pytest.mark.parametrize(
    "data", [URLS.encode("utf-16"), f"# Ours\n{URLS}# /old/one\n".encode("utf-8-sig"), f"```\n{URLS}```".encode()]
)
def test_a_list_of_repositories_needs_no_header(service, data):
    assert service.api.post("/v1/repos/import", content=data).json()["added"] == ["cart", "pay"]


def test_a_repository_without_a_source_is_reported_as_that(service):
    detail = service.api.post("/v1/repos/import", content=b"name,source\ncart,\n").json()["detail"]
    assert "Row 2: it has no source" in detail


def test_a_lone_column_keeps_its_commas():
    assert requests("request\nAdd a, b; c\n") == [(None, "Add a, b; c")]


JIRA = delimited(
    [
        [
            "Summary",
            "Issue key",
            "Issue id",
            "Issue Type",
            "Status",
            "Labels",
            "Labels",
            "Comment",
            "Comment",
            "Parent",
        ],
        ["Checkout", "SHOP-1", "101", "Epic", "To Do", "", "", "", "", ""],
        ["Pay", "SHOP-2", "102", "Story", "To Do", "api", "web", "03/Sep/25 9:02 AM;abc:1;One; two", "Plain", "101"],
        ["Ship", "SHOP-3", "103", "Story", "Won't Do", "web", "", "", "", "999"],
    ]
)


def test_a_jira_ticket_has_its_parents_title_and_every_comment_and_label():
    (ticket,) = backlog(JIRA).tickets
    assert ticket.request == "Pay\n\nPart of: Checkout\n\nComment:\nOne; two\n\nComment:\nPlain"
    assert (ticket.system, ticket.key, set(ticket.traits["label"])) == ("jira", "SHOP-2", {"api", "web"})
    assert [(row.row, row.why) for row in backlog(JIRA).skipped] == [(2, "epic"), (4, "closed")]


@pytest.mark.parametrize(
    ("options", "keys"),
    [
        ({"all": True}, "123"),
        ({"where": ["status=won't do"]}, "3"),
        ({"where": ["Issue Type=Epic", "issue type=Story"]}, "12"),
        ({"where": ["Labels=web", "labels!=api"], "all": True}, "3"),
    ],
)
def test_where_and_all_choose_other_rows(options, keys):
    assert "".join(key[-1] for key, _ in requests(JIRA, **options)) == keys


def test_linears_guard_against_formulas_is_removed_and_archived_rows_are_skipped():
    header = ["ID", "Team", "Title", "Description", "Cycle Number", "Archived"]
    rows = [["L-1", "Web", "'+1 button", "'- first", "", ""], ["L-2", "Web", "Gone", "", "", "Tue Aug 23 2022"]]
    assert requests(delimited([header, *rows])) == [("L-1", "+1 button\n\n- first")]


@pytest.mark.parametrize(
    ("data", "says", "option"),
    [
        ("Title,Summary\nCart,Other\n", "--column title=", {"column": ["title=Title"]}),
        ("Aufgabe,Wer\nCart,me\n", "--column title=", {"column": ["title=aufgabe"]}),
        ("Title,Who\nCart,Ren\u00e9\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
        (workbook(A=[["Title"], ["Cart"]], B=[["Title"], ["Other"]]), "--sheet", {"sheet": "A"}),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(data, says, option):
    with pytest.raises(Invalid, match=says):
        backlog(data)
    assert requests(data, **option) == [(None, "Cart")]


@pytest.mark.parametrize(
    ("data", "says"),
    [
        ("", "No column"),
        ("Title\n", "no rows"),
        ('Title,Body\nA,b\n"Open,c\nD,e\n', "Row 3 has a stray or unclosed quote"),
        ('[{"title": "A"},', "not valid JSON"),
        (b"PK\x03\x04junk", "not a workbook"),
    ],
)
def test_a_broken_file_says_how(data, says):
    with pytest.raises(Invalid, match=says):
        backlog(data)


def test_bad_rows_keep_their_numbers():
    fenced = '```\n// Ours\n{"title": "A"}\n{"title": \n{"key": 3}\n```'
    for data in (fenced, "Title,Key\nA,1\n\nB, with comma,2\n,3\n", '{"title": "A"}\n\n\n{"title": \n{"key": 3}\n'):
        assert [row.row for row in backlog(data).skipped] == [4, 5]
    assert [row.row for row in backlog(workbook(A=[[], ["Title", "Key"], ["", "1"]])).skipped] == [3]


def test_a_deeply_nested_item_is_a_bad_row():
    (skipped,) = backlog('[{"title": "A"}, {"title": ' + "[" * 5000 + "]" * 5000 + "}]").skipped
    assert (skipped.row, skipped.detail) == (2, "it is nested too deeply")


def test_files_past_the_limits_are_refused():
    far = io.BytesIO()
    with xlsxwriter.Workbook(far) as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "Title")
        sheet.write("XFD1048576", "x")
    for data in ("Title\n" + "A\n" * (MAX_ITEMS + 1), far.getvalue()):
        with pytest.raises(TooLarge):
            backlog(data)


EXPORTS = {
    "jira_cloud_comments.csv": (22, "Enable Selinium scripts to also test Pega apps/iframes/etc"),
    "linear_2023.csv": (10, "First Claw"),
    "gh_issue_list_bodies.json": (8, "docs: migrate WARP.md to Agents.md standard"),
    "gh_issue_list_no_body.json": (13, "feat(kb): Seed entries: Combine XYZ, Separate XYZ, Instance on Points"),
    "gh_issue_list_utf16.json": (5, "Improve provider validation, transport options, and Terraform-native ergonomics"),
    "gh_search_issues_multi_repo.json": (6, "ACTIVATION AUDIT: skip"),
}


@pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="the real exports are not here")
@pytest.mark.parametrize("name", EXPORTS)
def test_real_exports(service, name):
    data = (SHARED_DATA / "tickets" / "exports" / name).read_bytes()
    options = {"repo": "shop", "all": True, "dry_run": True}
    items = service.api.post("/v1/batches/import", content=data, params=options).json()["items"]
    assert (len(items), items[0]["title"]) == EXPORTS[name]
