"""A plan as Markdown. The model's words stay text: they can make code spans and lists, but no link, image or HTML."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from itertools import takewhile
from urllib.parse import quote

from models.plan import Evidence, Plan
from models.runs import PlanDocument
from planyard.text import printable

_CODE_SPAN = re.compile(r"(?<!`)(`{1,3})(?!`)([^`]+)\1(?!`)")
_MARKUP = re.compile(r"[\\`*\[\]<|~]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")
_BLOCK_START = re.compile(r"^((?:[-+] +|\d{1,9}[.)] +)*)(?=[#>=]|-(?! \S))")
_FENCE = re.compile(r"\s*```+\s*([\w+#-]*)\s*")


def render_plan(document: PlanDocument) -> str:
    return "\n\n".join([f"# {line(document.title or 'Plan')}", *_blocks(document)]) + "\n"


def render_prompt(document: PlanDocument) -> str:
    """All that a coding agent needs, with no link to follow."""
    asked = [("The request", document.request), *(("Feedback on the plan", text) for text in document.feedback)]
    blocks = [
        "Carry out the implementation plan below in this repository. It was written against an earlier state of the "
        "code, so check each cited line before you rely on it. Stay within the request. Where a question is open, "
        "ask, or state the assumption that you made. Add and run the tests that it lists.",
        *(f"## {heading}\n\n{_fenced([printable(text)], 'text')}" for heading, text in asked),
        "## The plan",
        *_blocks(document.model_copy(update={"files_url": None})),
    ]
    return "\n\n".join(blocks) + "\n"


def _blocks(document: PlanDocument) -> Iterator[str]:
    plan = document.plan
    if document.simulated:
        yield "> Simulated: a script wrote this plan, not a model."
    where = "a snapshot of uncommitted files" if document.snapshot else code(document.commit[:12])
    version = f"Version {document.version}. " if document.version > 1 else ""
    yield f"{version}Size {plan.size}, for {code(document.repo)} at {where}."
    yield from _section("This plan failed its check", (_item("-", fault) for fault in document.faults))
    yield _text(plan.summary)
    yield from _section("Questions", (_item("-", question) for question in plan.questions))
    yield from _section(
        "Files", (f"- **{change.action}** {code(change.path)}: {line(change.why)}" for change in plan.files)
    )
    yield from _section("Steps", _steps(plan), "\n\n")
    for title, notes in (("Decisions", plan.decisions), ("Risks", plan.risks), ("Tests", plan.tests)):
        yield from _section(title, (_item("-", note) for note in notes))
    yield from _section("Evidence", _evidence(document), "\n\n")


def _section(title: str, items: Iterable[str], separator: str = "\n") -> Iterator[str]:
    if body := separator.join(items):
        yield f"## {title}\n\n{body}"


def _steps(plan: Plan) -> Iterator[str]:
    for number, step in enumerate(plan.steps, 1):
        files = f"\n\nFiles: {', '.join(map(code, step.files))}" if step.files else ""
        yield f"### {number}. {line(step.title)}\n\n{_text(step.detail)}{files}"


def _evidence(document: PlanDocument) -> Iterator[str]:
    for cited in document.plan.evidence:
        place = code(f"{cited.path}:{cited.start_line}-{cited.end_line}")
        url = citation_url(document, cited)
        yield f"{f'[{place}]({url})' if url else place}: {line(cited.note)}"
        for excerpt in document.excerpts:
            if (excerpt.path, excerpt.start_line) == (cited.path, cited.start_line):
                lines = printable(excerpt.text).split("\n")[: cited.end_line - cited.start_line + 1]
                more = ["..."] if excerpt.end_line < cited.end_line else []
                yield _fenced([*lines, *more], posixpath.splitext(cited.path)[1][1:])
                break


def citation_url(document: PlanDocument, cited: Evidence) -> str | None:
    if not document.files_url or not any(excerpt.path == cited.path for excerpt in document.excerpts):
        return None
    # GitLab writes a range as L1-5, and GitHub as L1-L5. Both render Markdown unless asked for its source.
    to = "" if "/-/blob/" in document.files_url else "L"
    plain = "?plain=1" if cited.path.lower().endswith((".md", ".rst")) else ""
    return f"{document.files_url}{quote(cited.path)}{plain}#L{cited.start_line}-{to}{cited.end_line}"


def _item(marker: str, text: str) -> str:
    return f"{marker} " + _text(text).replace("\n", "\n  ")


def _text(text: str) -> str:
    """Several lines, keeping any fenced code."""
    rendered: list[str] = []
    lines = iter(printable(text).strip().split("\n"))
    for raw in lines:
        if fence := _FENCE.fullmatch(raw):
            block = list(takewhile(lambda inner: not _FENCE.fullmatch(inner), lines))
            rendered += ["", _fenced(block, fence[1]), ""]
        else:
            rendered.append(_BLOCK_START.sub(r"\1\\", line(raw)))
    return "\n".join(rendered).strip()


def line(text: str) -> str:
    text, position, parts = " ".join(printable(text).split()), 0, []
    for span in _CODE_SPAN.finditer(text):
        parts += [_MARKUP.sub(r"\\\g<0>", text[position : span.start()]), code(span[2])]
        position = span.end()
    return "".join([*parts, _MARKUP.sub(r"\\\g<0>", text[position:])])


def code(text: str) -> str:
    text = " ".join(printable(text).split()) or " "
    ticks = _ticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def _fenced(lines: list[str], language: str) -> str:
    block = "\n".join(lines)
    ticks = _ticks(block, 3)
    return f"{ticks}{language if language.isalnum() else ''}\n{block}\n{ticks}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
