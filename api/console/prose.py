"""A plan's words and cited code as HTML. A model can make code and lists, but no link, image or markup of its own."""

import posixpath
from dataclasses import dataclass
from functools import lru_cache
from textwrap import dedent
from typing import Any

from markdown_it import MarkdownIt
from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers import find_lexer_class_for_filename

from models.plan import Evidence, Step
from models.runs import PlanDocument
from planyard.markdown import citation_url
from planyard.text import printable

# Without emphasis, which would turn __init__.py into bold.
_markdown = MarkdownIt("zero", {"breaks": True}).enable(["backticks", "fence", "list", "newline"])
# Lexers can take far longer than their input is long, and a line this long is not for reading anyway.
_LONGEST_HIGHLIGHTED_LINE = 400


def blocks(text: str) -> Markup:
    return Markup(_markdown.render(printable(text)))


def inline(text: str) -> Markup:
    return Markup(_markdown.renderInline(printable(text)))


@dataclass(frozen=True)
class Citation:
    evidence: Evidence
    url: str | None
    lines: list[Markup]
    is_cut: bool


def cited_steps(document: PlanDocument) -> tuple[list[tuple[Step, list[Citation]]], list[Citation]]:
    """Each step with the code that it is about, and the citations that belong to no step."""
    steps: list[tuple[Step, list[Citation]]] = [(step, []) for step in document.plan.steps]
    others: list[Citation] = []
    for evidence in document.plan.evidence:
        candidates = [citations for step, citations in steps if evidence.path in step.files]
        min(candidates, key=len, default=others).append(_citation(document, evidence))
    return steps, others


def _citation(document: PlanDocument, cited: Evidence) -> Citation:
    url = citation_url(document, cited)
    for excerpt in document.excerpts:
        if (excerpt.path, excerpt.start_line) == (cited.path, cited.start_line):
            lines = _highlighted(cited.path, excerpt.text)[
                : min(cited.end_line, excerpt.end_line) - cited.start_line + 1
            ]
            return Citation(cited, url, lines, excerpt.end_line < cited.end_line)
    return Citation(cited, url, [], False)


@lru_cache(maxsize=256)
def _highlighted(path: str, text: str) -> list[Markup]:
    lines, (stem, suffix) = dedent(printable(text)).split("\n"), posixpath.splitext(posixpath.basename(path))
    lexer = _lexer(f"file{suffix}" if suffix else stem)
    if lexer is None or max(map(len, lines)) > _LONGEST_HIGHLIGHTED_LINE:
        return [escape(line) for line in lines]
    html = highlight("\n".join(lines), lexer(stripnl=False), HtmlFormatter(nowrap=True, classprefix="t-"))
    return [Markup(line) for line in html.split("\n")]


@lru_cache(maxsize=256)
def _lexer(filename: str) -> Any:
    return find_lexer_class_for_filename(filename)
