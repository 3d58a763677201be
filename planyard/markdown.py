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


class Markdown:
    """How each part of a document is written. Trackers' markups replace the parts that differ."""

    def heading(self, level: int, markup: str) -> str:
        return f"{'#' * level} {markup}"

    def bold(self, markup: str) -> str:
        return f"**{markup}**"

    def link(self, markup: str, url: str) -> str:
        return f"[{markup}]({url})"

    def quote(self, markup: str) -> str:
        return f"> {markup}"

    def item(self, markup: str) -> str:
        return "- " + markup.replace("\n", "\n  ")

    def code(self, text: str) -> str:
        text = one_line(text) or " "
        ticks = _ticks(text, 1)
        return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"

    def fenced(self, lines: list[str], language: str) -> str:
        block = "\n".join(lines)
        ticks = _ticks(block, 3)
        return f"{ticks}{language if language.isalnum() else ''}\n{block}\n{ticks}"

    def line(self, text: str) -> str:
        return "".join(self.code(part) if is_code else self._escaped(part) for is_code, part in self._spans(text))

    def text(self, text: str) -> str:
        """Several lines, keeping any fenced code."""
        rendered: list[str] = []
        lines = iter(printable(text).strip().split("\n"))
        for raw in lines:
            if fence := _FENCE.fullmatch(raw):
                block = list(takewhile(lambda inner: not _FENCE.fullmatch(inner), lines))
                rendered += ["", self.fenced(block, fence[1]), ""]
            else:
                rendered.append(self._starting_no_block(self.line(raw)))
        return "\n".join(rendered).strip("\n")

    def _spans(self, text: str) -> Iterator[tuple[bool, str]]:
        text, position = one_line(text), 0
        for span in _CODE_SPAN.finditer(text):
            yield from ((False, text[position : span.start()]), (True, span[2]))
            position = span.end()
        yield False, text[position:]

    def _escaped(self, text: str) -> str:
        return _MARKUP.sub(r"\\\g<0>", text)

    def _starting_no_block(self, markup: str) -> str:
        return _BLOCK_START.sub(r"\1\\", markup)


_PLAIN = Markdown()
line, code = _PLAIN.line, _PLAIN.code


def render_plan(document: PlanDocument) -> str:
    return "\n\n".join([f"# {line(document.title or 'Plan')}", *plan_blocks(document, _PLAIN)]) + "\n"


def render_prompt(document: PlanDocument) -> str:
    """All that a coding agent needs, with no link to follow."""
    asked = [("The request", document.request), *(("Feedback on the plan", text) for text in document.feedback)]
    blocks = [
        "Carry out the implementation plan below in this repository. It was written against an earlier state of the "
        "code, so check each cited line before you rely on it. Stay within the request. Where a question is open, "
        "ask, or state the assumption that you made. Add and run the tests that it lists.",
        *(f"## {heading}\n\n{_PLAIN.fenced([printable(text)], 'text')}" for heading, text in asked),
        "## The plan",
        *plan_blocks(document.model_copy(update={"files_url": None}), _PLAIN),
    ]
    return "\n\n".join(blocks) + "\n"


def plan_blocks(document: PlanDocument, markup: Markdown) -> Iterator[str]:
    """The most useful first, and each whole in itself, so that the plan can be cut after any of them."""

    def section(title: str, blocks: Iterable[str]) -> Iterator[str]:
        for position, block in enumerate(filter(None, blocks)):
            yield block if position else f"{markup.heading(2, title)}\n\n{block}"

    def listed(title: str, notes: Iterable[str]) -> Iterator[str]:
        return section(title, ["\n".join(markup.item(markup.text(note)) for note in notes)])

    plan = document.plan
    if document.simulated:
        yield markup.quote("Simulated: a script wrote this plan, not a model.")
    where = "a snapshot of uncommitted files" if document.snapshot else markup.code(document.commit[:12])
    version = f"Version {document.version}. " if document.version > 1 else ""
    yield f"{version}Size {plan.size}, for {markup.code(document.repo)} at {where}."
    yield from listed("This plan failed its check", document.faults)
    yield markup.text(plan.summary)
    yield from listed("Questions", plan.questions)
    files = (f"{markup.bold(file.action)} {markup.code(file.path)}: {markup.line(file.why)}" for file in plan.files)
    yield from section("Files", ["\n".join(map(markup.item, files))])
    yield from section("Steps", _steps(plan, markup))
    for title, notes in (("Decisions", plan.decisions), ("Risks", plan.risks), ("Tests", plan.tests)):
        yield from listed(title, notes)
    yield from section("Evidence", _evidence(document, markup))


def _steps(plan: Plan, markup: Markdown) -> Iterator[str]:
    for number, step in enumerate(plan.steps, 1):
        files = f"\n\nFiles: {', '.join(map(markup.code, step.files))}" if step.files else ""
        yield f"{markup.heading(3, f'{number}. {markup.line(step.title)}')}\n\n{markup.text(step.detail)}{files}"


def _evidence(document: PlanDocument, markup: Markdown) -> Iterator[str]:
    for cited in document.plan.evidence:
        place = markup.code(f"{cited.path}:{cited.start_line}-{cited.end_line}")
        url = citation_url(document, cited)
        yield f"{markup.link(place, url) if url else place}: {markup.line(cited.note)}"
        for excerpt in document.excerpts:
            if (excerpt.path, excerpt.start_line) == (cited.path, cited.start_line):
                lines = printable(excerpt.text).split("\n")[: cited.end_line - cited.start_line + 1]
                more = ["..."] if excerpt.end_line < cited.end_line else []
                yield markup.fenced([*lines, *more], posixpath.splitext(cited.path)[1][1:])
                break


def citation_url(document: PlanDocument, cited: Evidence) -> str | None:
    if not document.files_url or not any(excerpt.path == cited.path for excerpt in document.excerpts):
        return None
    # GitLab writes a range as L1-5, and GitHub as L1-L5. Both render Markdown unless asked for its source.
    to = "" if "/-/blob/" in document.files_url else "L"
    plain = "?plain=1" if cited.path.lower().endswith((".md", ".rst")) else ""
    return f"{document.files_url}{quote(cited.path)}{plain}#L{cited.start_line}-{to}{cited.end_line}"


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
