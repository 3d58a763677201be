"""A plan as Markdown. The model's words stay text: they can make code spans and lists, but no link, image or HTML."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from itertools import takewhile

from models.plan import Plan
from models.runs import RunView
from planyard.text import printable

_CODE_SPAN = re.compile(r"(?<!`)(`{1,3})(?!`)([^`]+)\1(?!`)")
_MARKUP = re.compile(r"[\\`*\[\]<|~]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")
_BLOCK_START = re.compile(r"^((?:[-+] +|\d{1,9}[.)] +)*)(?=[#>=]|-(?! \S))")
_FENCE = re.compile(r"\s*```+\s*([\w+#-]*)\s*")


def render_plan(run: RunView) -> str:
    assert run.plan is not None
    return "\n\n".join(_blocks(run, run.plan)) + "\n"


def _blocks(run: RunView, plan: Plan) -> Iterator[str]:
    yield f"# {_line(run.title or 'Plan')}"
    if run.simulated:
        yield "> Simulated: a script wrote this plan, not a model."
    where = "a snapshot of uncommitted files" if run.snapshot else _code((run.commit or "")[:12])
    yield f"Size {plan.size}, for {_code(run.repo)} at {where}."
    yield from _section("This plan failed its check", (_item("-", fault) for fault in run.plan_faults))
    yield _text(plan.summary)
    yield from _section("Questions", (_item("-", question) for question in plan.questions))
    yield from _section(
        "Files", (f"- **{change.action}** {_code(change.path)}: {_line(change.why)}" for change in plan.files)
    )
    yield from _section("Steps", _steps(plan), "\n\n")
    for title, notes in (("Decisions", plan.decisions), ("Risks", plan.risks), ("Tests", plan.tests)):
        yield from _section(title, (_item("-", note) for note in notes))
    yield from _section("Evidence", _evidence(run, plan), "\n\n")


def _section(title: str, items: Iterable[str], separator: str = "\n") -> Iterator[str]:
    if body := separator.join(items):
        yield f"## {title}\n\n{body}"


def _steps(plan: Plan) -> Iterator[str]:
    for number, step in enumerate(plan.steps, 1):
        files = f"\n\nFiles: {', '.join(map(_code, step.files))}" if step.files else ""
        yield f"### {number}. {_line(step.title)}\n\n{_text(step.detail)}{files}"


def _evidence(run: RunView, plan: Plan) -> Iterator[str]:
    for cited in plan.evidence:
        yield f"{_code(f'{cited.path}:{cited.start_line}-{cited.end_line}')}: {_line(cited.note)}"
        for excerpt in run.excerpts:
            if (excerpt.path, excerpt.start_line) == (cited.path, cited.start_line):
                lines = printable(excerpt.text).split("\n")[: cited.end_line - cited.start_line + 1]
                more = ["..."] if excerpt.end_line < cited.end_line else []
                yield _fenced([*lines, *more], posixpath.splitext(cited.path)[1][1:])
                break


def _item(marker: str, text: str) -> str:
    return f"{marker} " + _text(text).replace("\n", "\n  ")


def _text(text: str) -> str:
    """Several lines, keeping any fenced code."""
    rendered: list[str] = []
    lines = iter(printable(text).strip().split("\n"))
    for line in lines:
        if fence := _FENCE.fullmatch(line):
            code = list(takewhile(lambda inner: not _FENCE.fullmatch(inner), lines))
            rendered += ["", _fenced(code, fence[1]), ""]
        else:
            rendered.append(_BLOCK_START.sub(r"\1\\", _line(line)))
    return "\n".join(rendered).strip()


def _line(text: str) -> str:
    text, position, parts = " ".join(printable(text).split()), 0, []
    for span in _CODE_SPAN.finditer(text):
        parts += [_MARKUP.sub(r"\\\g<0>", text[position : span.start()]), _code(span[2])]
        position = span.end()
    return "".join([*parts, _MARKUP.sub(r"\\\g<0>", text[position:])])


def _code(text: str) -> str:
    text = " ".join(printable(text).split()) or " "
    ticks = _ticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def _fenced(lines: list[str], language: str) -> str:
    code = "\n".join(lines)
    ticks = _ticks(code, 3)
    return f"{ticks}{language if language.isalnum() else ''}\n{code}\n{ticks}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
