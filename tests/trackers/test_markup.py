import re

from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from models.plan import Excerpt, Plan
from models.runs import PlanDocument
from planyard.markdown import plan_blocks
from planyard.trackers.markup import JiraWiki, TicketMarkdown
from tests.harness import plan

PIECES = [
    *"`*_[]()<>!#-+=|\\&~{}@/ \n\r\t:1.",
    *["```", "``", "````", "```mermaid", "    ", "<img src=x>", "![x](http://x)", "https://linear.app/a/profiles/b"],
    *["@all", "@org/team", "a@b.c", "&#64;all", "#12", "acme/shop#3", "/close", "\n/close", "\r/label ~x", "+++ x"],
    *["[~admin]", "[~accountid:1]", "!http://x/a.png!", "{html}", "{noformat}", "{NoFormat:x}", "h1. ", "- ", "1. "],
]
HOSTILE = st.lists(st.sampled_from(PIECES), max_size=10).map("".join)


def render(markup, words, code):
    parsed = Plan.model_validate(
        plan(
            summary=words,
            files=[{"path": code, "action": "create", "why": words}],
            steps=[{"title": words, "detail": f"{words}\n{code}", "files": [code, words]}],
            evidence=[{"path": code, "start_line": 1, "end_line": 99, "note": words}],
            risks=[f"{code}\n{words}", words],
        )
    )
    excerpts = [Excerpt(**parsed.evidence[0].model_dump(), text=f"{code}\n{words}")]
    facts = {"repo": "shop", "commit": "abc", "snapshot": False, "simulated": False, "faults": [], "version": 1}
    document = PlanDocument.model_construct(plan=parsed, excerpts=excerpts, files_url=None, **facts)
    return "\n\n".join(plan_blocks(document, markup))


@settings(max_examples=300)
@given(HOSTILE, HOSTILE)
def test_markdown_has_no_live_mention_reference_command_image_or_html(words, code):
    markdown = render(TicketMarkdown(), words, code)
    html = MarkdownIt("commonmark").enable("table").render(markdown)
    outside_code = re.sub(r"<code[^>]*>.*?</code>", " ", html, flags=re.DOTALL)
    assert not re.search(r"@|#\d|://|<(a |img|table|blockquote|hr|h1)", outside_code)
    assert not re.search(r"^(/|\+\+\+)", markdown.replace("\r", ""), re.MULTILINE)
    assert "language-mermaid" not in html


@settings(max_examples=300)
@given(HOSTILE, HOSTILE)
def test_wiki_markup_has_no_live_mention_macro_link_or_image(words, code):
    wiki = render(JiraWiki(), words, code)
    assert "[~" not in wiki
    parts = re.split(r"\{noformat[^}]*\}", wiki, flags=re.IGNORECASE)
    assert len(parts) % 2 == 1
    unescaped = re.sub(r"\\.", "x", "".join(parts[::2]))
    assert not re.search(r"[\[\]{}!|]|^h1\.|^#", re.sub(r"\{\{|\}\}", "`", unescaped), re.MULTILINE)


def test_ordinary_text_stays_readable():
    text = "Mail a@b.io, or ask @ops (see #12). Read-only `get_all()` gives List<T> at 50%."
    assert TicketMarkdown().line(text) == (
        "Mail `a@b.io`, or ask `@ops` (see `#12`). Read-only `get_all()` gives List\\<T> at 50%."
    )
    assert JiraWiki().line(text) == "Mail a@b.io, or ask @ops (see #12). Read-only {{get_all()}} gives List<T> at 50%."
