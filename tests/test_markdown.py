import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from models.plan import Excerpt, Plan
from models.runs import PlanDocument
from planyard.markdown import render_plan
from planyard.repos.sources import files_url
from tests.harness import plan

PIECES = [
    *"`*_[]()<>!#-+=|\\&~ \n\r\t\x1b:1.",
    *["```", "``", "~~~", "    ", "<script>", "![x](http://x)", "[a]: http://x", "<http://x>", "word", "- ", "1. "],
]
HOSTILE = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


def render(document, title="Title", excerpt="x = 1", url=None):
    parsed = Plan.model_validate(document)
    excerpts = [Excerpt(**cited.model_dump(), text=excerpt) for cited in parsed.evidence]
    facts = {"repo": "shop", "commit": "abc", "snapshot": False, "simulated": False, "faults": [], "version": 1}
    return render_plan(
        PlanDocument.model_construct(plan=parsed, title=title, excerpts=excerpts, files_url=url, **facts)
    )


@given(HOSTILE, HOSTILE)
def test_a_models_text_makes_no_link_image_html_or_heading(words, code):
    document = plan(
        summary=words,
        files=[{"path": code, "action": "create", "why": words}],
        steps=[{"title": words, "detail": f"{words}\n{code}", "files": [code, words]}],
        evidence=[{"path": code, "start_line": 1, "end_line": 9, "note": words}],
        risks=[f"{code}\n{words}", words],
    )
    markdown = render(document, title=words, excerpt=code)
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)
    assert "\x1b" not in markdown
    assert not [tag for tag in ("<a ", "<img", "<script", "<table", "<blockquote", "<hr") if tag in html]
    assert [html.count(f"<h{level}>") for level in (1, 2, 3)] == [1, 4, 1]


def test_code_and_lists_in_a_step_stay_readable():
    detail = "Call `limit(*args)` on rate_limit:\n- first\n```python\nif a < b: ...\n```"
    markdown = render(plan(steps=[{"title": "Do it", "detail": detail, "files": []}]), excerpt="cited = True")
    assert "Call `limit(*args)` on rate_limit:\n- first\n\n```python\nif a < b: ...\n```" in markdown
    assert "`shop/app.py:1-2`: A handler.\n\n```py\ncited = True\n```" in markdown


@pytest.mark.parametrize(
    ("remote", "forge", "link"),
    [
        ("https://github.com/acme/shop.git", None, "https://github.com/acme/shop/blob/abc/api/a%20%29.py#L1-L2"),
        ("https://me:token@github.com/acme/shop/", None, "https://github.com/acme/shop/blob/abc/api/a%20%29.py#L1-L2"),
        ("git@gitlab.com:a/b/shop.git", None, "https://gitlab.com/a/b/shop/-/blob/abc/api/a%20%29.py#L1-2"),
        ("ssh://git@code.example:22/a/s", "gitlab", "https://code.example/a/s/-/blob/abc/api/a%20%29.py#L1-2"),
        ("https://code.example/a/s.git", None, None),
        ("file:///srv/github/shop", None, None),
    ],
)
def test_citations_link_to_the_commit(remote, forge, link):
    evidence = [{"path": "a ).py", "start_line": 1, "end_line": 2, "note": ""}]
    html = MarkdownIt().render(render(plan(evidence=evidence), url=files_url(remote, forge, "abc", "api")))
    assert re.findall('href="(.*?)"', html) == ([link] if link else [])
